#include "sort.cuh"

SORT_FOR(int64_t);
