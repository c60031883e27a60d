#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// sums[row] becomes the sum of that row of a, which is rows by cols. Both are in HOST memory.
void row_sums(const double* a, double* sums, int rows, int cols);

// The same for arrays in DEVICE memory. It holds the <<<...>>>, which C cannot spell, and no more.
void launch_row_sums(const double* a, double* sums, int rows, int cols);

#ifdef __cplusplus
}
#endif
