# yaml-language-server: $schema=../docs/reference/recipe.schema.json
name: transformer-engine
tool: .
source: {pypi: transformer-engine-torch==2.11.0}
python: "3.10"
torch: ["2.10", "2.11"]
stamp: build # the binding loads only if its version is exactly the core package's version
build-requires: [ninja, wheel, packaging]
env:
  NVTE_PYTORCH_FORCE_BUILD: "TRUE" # without this, setup.py downloads a prebuilt wheel
  NVTE_NO_LOCAL_VERSION: "1"
  NVTE_CUDA_ARCHS: "{archs.numbers}"
  NVTE_BUILD_MAX_JOBS: "{jobs}"
  NVTE_BUILD_THREADS_PER_JOB: "{threads}"
requires:
  remove: [transformer-engine-cu12, transformer-engine-cu13]
  add: ["transformer-engine-cu{cuda.major}==2.11.0", transformer-engine==2.11.0]
allow:
  - rule: undefined-symbol
    path: transformer_engine/wheel_lib/transformer_engine_torch.*.so
    reason: the package loads the core's library first, with RTLD_GLOBAL, and the test imports it
expect: {device-code: off} # the kernels are in the core package, not in this wheel
test: python -c "import transformer_engine.pytorch"
flavors:
  linux-cuda:
    cuda: "13.0"
    machine: [x86_64, aarch64]
    runner:
      x86_64: [self-hosted, linux, x64, blackwell]
      aarch64: [self-hosted, linux, arm64, spark]
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
  tags: ["v[0-9]*", '!v*\+cu13.bw.*'] # not the tags of vision's releases
