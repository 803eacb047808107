#pragma once

#include <cstdint>

// Normalize each row of a float matrix on the GPU. Return null, or the text of a CUDA error.
extern "C" const char* rmsnorm_forward(const float* input, float* output, int64_t rows,
                                       int64_t columns, float epsilon, void* stream);
