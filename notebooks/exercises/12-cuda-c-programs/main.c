// With stats.c and norms.cpp, the program of the link-line exercise. It needs no GPU to start.
#include <stdio.h>

double spread(const float* x, int n);

int main(int argc, char** argv)
{
    if (argc > 1) printf("%g\n", spread(NULL, 0));
    puts("started");
    return 0;
}
