#include "rmsnorm.h"

namespace {

constexpr int kWarpSize = 32;

// One warp normalizes one row.
__global__ void normalize_rows(const float* input, float* output, int64_t columns, float epsilon) {
  input += blockIdx.x * columns;
  output += blockIdx.x * columns;
  float sum = 0;
  for (int64_t i = threadIdx.x; i < columns; i += kWarpSize) sum += input[i] * input[i];
  for (int step = kWarpSize / 2; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  float scale = rsqrtf(sum / columns + epsilon);
  for (int64_t i = threadIdx.x; i < columns; i += kWarpSize) output[i] = input[i] * scale;
}

}  // namespace

const char* rmsnorm_forward(const float* input, float* output, int64_t rows, int64_t columns,
                            float epsilon, void* stream) {
  normalize_rows<<<rows, kWarpSize, 0, static_cast<cudaStream_t>(stream)>>>(input, output, columns,
                                                                            epsilon);
  cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
