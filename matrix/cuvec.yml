# yaml-language-server: $schema=../docs/reference/recipe.schema.json
# Builds an unmodified scikit-build-core project from PyPI. By default, that project compiles only
# for the build machine's GPU. If CMake finds no CUDA toolkit, it silently builds for the CPU.
name: cuvec
tool: .
source: {pypi: "cuvec==6.0.1"}
python: ["3.12"]
test: python -c "import cuvec.cuvec_cpython, cuvec.cuvec_pybind11"
flavors:
  linux-cuda:
    cuda: "13.0"
    archs: "8.0;8.6;8.9;9.0;10.0;12.0+PTX"
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
  tags: ["v[0-9]*", '!v*\+cu13.bw.*'] # not the tags of vision's releases
