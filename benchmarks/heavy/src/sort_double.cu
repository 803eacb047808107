#include "sort.cuh"

SORT_FOR(double);
