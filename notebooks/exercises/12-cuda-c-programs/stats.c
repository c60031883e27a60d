#include <math.h>

float sum_of_squares(const float* x, int n);

double spread(const float* x, int n)
{
    return log(sum_of_squares(x, n) / n);
}
