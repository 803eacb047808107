__global__ void scale(float* values, int count, float factor) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}

cudaError_t launch_scale(float* values, int count, float factor) {
  scale<<<count / 256 + 1, 256>>>(values, count, factor);
  return cudaGetLastError();
}
