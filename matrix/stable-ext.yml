# yaml-language-server: $schema=../docs/reference/recipe.schema.json
name: stable-ext
tool: .
source: examples/stable-ext
torch: ">=2.10"
stable-abi: true
test: python -m softsign.selftest cpu
flavors:
  linux-cuda:
    gpu-runner: [self-hosted, linux, x64, blackwell]
    gpu-test: python -m softsign.selftest cuda
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
  tags: ["v[0-9]*", '!v*\+cu13.bw.*'] # not the tags of vision's releases
