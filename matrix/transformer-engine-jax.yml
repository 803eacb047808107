# yaml-language-server: $schema=../docs/reference/recipe.schema.json
name: transformer-engine-jax
tool: .
source: {pypi: transformer-engine-jax==2.11.0}
python: "3.12"
stamp: build # the binding loads only if its version is exactly the core package's version
x-jax: &jax "jax[cuda{cuda.major}]==0.8.2" # the build and the wheel get the same JAX
isolation: false # the sdist asks for the newest JAX, and for CUDA 12
build-requires: [*jax, "pybind11[global]", packaging]
# The core loads cuRAND and NVRTC without requiring them. The two minimums are this JAX's own.
cuda-libs: [cublas, curand, nvrtc, cudnn>=9.12, nccl>=2.27.7]
env:
  NVTE_NO_LOCAL_VERSION: "1"
requires:
  remove: [jax]
  add: [*jax, transformer-engine==2.11.0]
allow:
  - rule: undefined-symbol
    path: transformer_engine/wheel_lib/transformer_engine_jax.*.so
    reason: the package loads the core's library first, with RTLD_GLOBAL, and the test imports it
expect: {device-code: off} # the kernels are in the core package, not in this wheel
test: python -c "import transformer_engine.jax"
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
