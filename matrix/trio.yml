# yaml-language-server: $schema=../docs/reference/recipe.schema.json
# One release of three packages, in the shape of Transformer Engine's.
name: trio
tool: .
source: examples/trio
python: "3.12"
stamp: label
flavors:
  linux-cuda:
    cuda: ["12.8", "13.0"]
parts:
  meta:
    package-dir: meta
    distribution: trio-rmsnorm
    pure: true
    sdist: false
    test: python -c "import rmsnorm"
  core:
    package-dir: core
    distribution: trio-rmsnorm-cu{cuda.major}
    sdist: false
  torch:
    package-dir: torch
    distribution: trio-rmsnorm-torch
    needs: [meta, core]
    torch: ["2.10", "2.11"]
    exclude: [{cuda: "12.8", torch: "2.11"}, {cuda: "13.0", torch: "2.10"}] # as PyPI has them
    requires: {remove: trio-rmsnorm-cu13, add: "trio-rmsnorm-cu{cuda.major}"}
    expect: {device-code: off} # the kernel is in the core
    test-requires: trio-rmsnorm[torch]
    test: python -c "import rmsnorm.torch"
    gpu-runner: [self-hosted, linux, x64, blackwell]
    gpu-test: python -m rmsnorm_torch.selftest
release:
  tag: trio-{version}
  latest: false
  sdist: true
  pypi: # The binding for CUDA 12.8 stays on the index.
    wheels: [{part: [meta, core]}, {cuda: "13.0"}]
    upload-url: https://test.pypi.org/legacy/
    index-url: https://test.pypi.org/simple/
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
  tags: ["v[0-9]*", '!v*\+cu13.bw.*'] # not the tags of vision's releases
