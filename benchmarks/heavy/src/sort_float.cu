#include "sort.cuh"

SORT_FOR(float);
