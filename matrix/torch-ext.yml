# yaml-language-server: $schema=../docs/reference/recipe.schema.json
name: torch-ext
tool: .
source: examples/torch-ext
python: ["3.11", "3.12"]
torch: ["2.10", "2.11"]
test-requires: [pytest, numpy]
test-sources: tests
test: python -m pytest tests/test_load.py
flavors:
  linux-cuda:
    cuda: ["12.8", "13.0"]
    gpu-runner: [self-hosted, linux, x64, blackwell]
    gpu-test: python -m pytest tests/test_gpu.py
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
  tags: ["v[0-9]*", '!v*\+cu13.bw.*'] # not the tags of vision's releases
