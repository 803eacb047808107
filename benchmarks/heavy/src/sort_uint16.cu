#include "sort.cuh"

SORT_FOR(uint16_t);
