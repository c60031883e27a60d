// Plain C, which knows nothing of CUDA.
#include <stdio.h>

#include "dgemm.h"

enum { M = 2, N = 4, K = 3 };

int main(void)
{
    const double a[M * K] = {7.592, 4.1, 9.99,
                             6.567, 1.327, 9.611};
    const double b[K * N] = {6.232, 0.844, 7.125, 4.542,
                             2.324, 9.89, 2.77, 2.718,
                             8.69, 2.795, 2.448, 7.86};
    double c[M * N];
    gpu_dgemm(a, b, c, M, N, K);

    for (int row = 0; row < M; ++row) {
        for (int col = 0; col < N; ++col) {
            printf("%12.6f", c[row * N + col]);
        }
        printf("\n");
    }
    return 0;
}
