#pragma once

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>

// Sorts pairs on the GPU: all together, or each segment apart where there are offsets.
template <class Key>
cudaError_t sort_pairs(void* scratch, size_t* bytes, const Key* keys, Key* sorted_keys,
                       const int* values, int* sorted_values, int count, const int* offsets,
                       int segments) {
    if (!offsets) {
        return cub::DeviceRadixSort::SortPairs(scratch, *bytes, keys, sorted_keys, values,
                                               sorted_values, count);
    }
    return cub::DeviceSegmentedRadixSort::SortPairs(scratch, *bytes, keys, sorted_keys, values,
                                                    sorted_values, count, segments, offsets,
                                                    offsets + 1);
}

#define SORT_FOR(Key)                                                                          \
    template cudaError_t sort_pairs<Key>(void*, size_t*, const Key*, Key*, const int*, int*, \
                                         int, const int*, int)
