# yaml-language-server: $schema=../docs/reference/recipe.schema.json
# An unmodified scikit-build-core project from PyPI. Left to itself it builds for the build
# machine's GPU, and without a toolkit that CMake finds it builds for the CPU and says nothing.
name: cuvec
tool: .
source: {pypi: "cuvec==6.0.1"}
python: ["3.12"]
test: python -c "import cuvec.cuvec_cpython, cuvec.cuvec_pybind11"
flavors:
  linux-cuda:
    cuda: "13.0"
    archs: "8.0;8.6;8.9;9.0;10.0;12.0+PTX"
