// The CPU functions of the C API. Each returns 0, or the error code of the library that it calls.
// A function is left out of the build if its USE_* option is off.
#include <algorithm>
#include <cstdint>

#if USE_OPENCV
#include <opencv2/core.hpp>
#include <opencv2/imgcodecs.hpp>
#endif
#if USE_ONEDNN
#include <dnnl.h>
#endif

extern "C" {

#if USE_OPENCV
// Writes the height and width to `shape`. If `pixels` is not null, writes the gray pixels to it.
int vision_decode(uint8_t* file, int size, int* shape, uint8_t* pixels) {
  try {
    cv::Mat image = cv::imdecode(cv::Mat(1, size, CV_8U, file), cv::IMREAD_GRAYSCALE);
    if (image.empty()) return 1;
    shape[0] = image.rows;
    shape[1] = image.cols;
    if (pixels) std::copy_n(image.data, image.total(), pixels);
    return 0;
  } catch (const cv::Exception& error) {
    return error.code;
  }
}
#endif

#if USE_ONEDNN
// Computes c = a * b for row-major n by n matrices.
int vision_matmul(const float* a, const float* b, float* c, int n) {
  return dnnl_sgemm('N', 'N', n, n, n, 1, a, n, b, n, 0, c, n);
}
#endif

int vision_scale(float* values, int count, float factor) {
#if USE_OPENMP
#pragma omp parallel for
#endif
  for (int i = 0; i < count; ++i) values[i] *= factor;
  return 0;
}
}
