// The CPU half of the C API. A function returns 0, or a library's own error code; one whose
// switch is off does not exist.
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
// Writes height and width into `shape`, and the gray pixels into `pixels` unless that is null.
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
// c = a b, for n by n matrices in row order.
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
