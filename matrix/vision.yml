# yaml-language-server: $schema=../docs/reference/recipe.schema.json
name: vision
tool: .
source: examples/vision
package-dir: python
python: ["3.11", "3.12"]
native-deps: [libopencv=5.0, onednn=3]
cmake:
  defines: {USE_OPENCV: ON, USE_ONEDNN: ON, USE_OPENMP: ON}
  target: vision
  stage: {libvision.*: python/vision}
repair: {lib-dir: vision/lib, exclude: libgomp.so.1}
expect:
  features: {opencv: on, onednn: on, openmp: on}
test: python -m vision.selftest
clean-test: true
flavors:
  linux-cuda:
    cuda: "13.0"
    archs: "8.0;8.6;8.9;9.0;10.0;12.0+PTX"
    label: cu13.bw
    cuda-libs: [cudnn>=9.22, nccl>=2.28, cublas>=13.5]
    cmake:
      defines: {USE_CUDA: ON, USE_CUDNN: ON, USE_NCCL: ON, VISION_CUDA_ARCH: "{archs}"}
      unset: CMAKE_CUDA_ARCHITECTURES
    requires: {add: onnx}
    expect:
      features: {cuda: on, cudnn: on, nccl: on, onnx: on}
      driver: 590
    gpu-runner: [self-hosted, linux, x64, blackwell]
    gpu-test: python -m vision.selftest --gpu
  linux-cpu:
    expect:
      features: {cuda: off, cudnn: off, nccl: off, onnx: off}
  macos:
    native-deps: [libopencv=5.0, onednn=3, llvm-openmp]
    requires: {add: onnx}
    expect:
      features: {cuda: off, onnx: on}
release:
  tag: "v{version}+cu13.bw.{date}"
workflow:
  enabled-by: BUILD_EXAMPLES # without this repository variable, only a manual run builds
