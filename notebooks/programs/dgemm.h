#pragma once

// Only a C++ compiler defines __cplusplus, and only it understands extern "C".
#ifdef __cplusplus
extern "C"
#endif
// c = a b, for row-major matrices in host memory: a is m by k, and b is k by n.
void gpu_dgemm(const double* a, const double* b, double* c, int m, int n, int k);
