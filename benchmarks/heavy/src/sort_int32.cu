#include "sort.cuh"

SORT_FOR(int32_t);
