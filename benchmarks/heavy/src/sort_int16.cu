#include "sort.cuh"

SORT_FOR(int16_t);
