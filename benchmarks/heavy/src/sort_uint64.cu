#include "sort.cuh"

SORT_FOR(uint64_t);
