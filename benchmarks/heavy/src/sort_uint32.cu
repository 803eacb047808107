#include "sort.cuh"

SORT_FOR(uint32_t);
