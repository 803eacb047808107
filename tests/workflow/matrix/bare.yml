tool: https://example.org/cuda_wheel_pipeline-0.1.0-py3-none-any.whl#sha256=0000000000000000000000000000000000000000000000000000000000000000
source: {pypi: "kernels==1.0"}
flavors: {linux-cpu: {}}
release: {pages: false, attest: false}
workflow: {branches: [], tags: [], cache: none}
