# yaml-language-server: $schema=../docs/reference/recipe.schema.json
name: demo
tool: .
source: examples/saxpy
python: ["3.11", "3.12"]
before-build: scripts/build-fatbin.sh
test: python -m saxpy.selftest
flavors:
  linux-cuda:
    cuda: "13.0"
    archs: "8.0;8.6;8.9;9.0;10.0;12.0+PTX"
    machine: [x86_64, aarch64]
    label: cu13.bw
    runner:
      x86_64: [self-hosted, linux, x64, blackwell]
      aarch64: [self-hosted, linux, arm64, spark]
    gpu-test: python -m saxpy.selftest --gpu
  linux-cpu: {}
  macos: {}
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
  tags: ["v[0-9]*", '!v*\+cu13.bw.*'] # not the tags of vision's releases
