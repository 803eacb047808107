// The GPU functions of the C API. Their arguments and results are in host memory.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#if USE_CUDNN
#include <cudnn.h>
#endif
#if USE_NCCL
#include <nccl.h>
#endif

cudaError_t launch_scale(float* values, int count, float factor);

namespace {

// A copy of an array in GPU memory. If the allocation fails, `read` returns an error.
struct Buffer {
  float* data = nullptr;
  size_t bytes;
  Buffer(const float* values, int count) : bytes(count * sizeof(float)) {
    if (!cudaMalloc(&data, bytes)) cudaMemcpy(data, values, bytes, cudaMemcpyHostToDevice);
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data); }
  int read(float* values) { return cudaMemcpy(values, data, bytes, cudaMemcpyDeviceToHost); }
};

const float one = 1, zero = 0;

}  // namespace

extern "C" {

int vision_gpu_scale(float* values, int count, float factor) {
  Buffer buffer(values, count);
  int error = launch_scale(buffer.data, count, factor);
  return error ? error : buffer.read(values);
}

int vision_gpu_matmul(const float* a, const float* b, float* c, int n) {
  cublasHandle_t cublas;
  if (int error = cublasCreate(&cublas)) return error;
  Buffer left(a, n * n), right(b, n * n), product(c, n * n);
  // cuBLAS expects column-major matrices, so the two factors are swapped.
  int error = cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, right.data, n,
                          left.data, n, &zero, product.data, n);
  if (!error) error = product.read(c);
  cublasDestroy(cublas);
  return error;
}

#if USE_CUDNN
int vision_cudnn_version() { return cudnnGetVersion(); }

int vision_gpu_softmax(float* values, int count) {
  cudnnHandle_t cudnn;
  if (int error = cudnnCreate(&cudnn)) return error;
  cudnnTensorDescriptor_t shape;
  cudnnCreateTensorDescriptor(&shape);
  cudnnSetTensor4dDescriptor(shape, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, count, 1, 1);
  Buffer in(values, count), out(values, count);
  int error = cudnnSoftmaxForward(cudnn, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &one,
                                  shape, in.data, &zero, shape, out.data);
  if (!error) error = out.read(values);
  cudnnDestroyTensorDescriptor(shape);
  cudnnDestroy(cudnn);
  return error;
}
#endif

#if USE_NCCL
int vision_nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

// Runs an all-reduce sum over a group that contains only the first GPU.
int vision_gpu_all_reduce(const float* values, float* sums, int count) {
  ncclComm_t group;
  if (int error = ncclCommInitAll(&group, 1, nullptr)) return error;
  Buffer in(values, count), out(sums, count);
  int error = ncclAllReduce(in.data, out.data, count, ncclFloat, ncclSum, group, nullptr);
  if (!error) error = out.read(sums);
  ncclCommDestroy(group);
  return error;
}
#endif
}
