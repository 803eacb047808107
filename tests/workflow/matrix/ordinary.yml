tool: git+https://example.org/cuda-wheel-pipeline@0123456789abcdef0123456789abcdef01234567
source: .
python: ["3.10", "3.12"]
flavors:
  linux-cuda:
    gpu-runner: [self-hosted, linux, x64, blackwell]
    gpu-test: python -m pytest
