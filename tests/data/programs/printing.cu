// Prints numbers from a kernel, in the formats that a GPU knows.
#include <cmath>
#include <cstdio>

__global__ void show(int n, long long big, double x, double infinity, double nan, float zero)
{
    printf("%#o %#o %#x %#X %#x %#.0o %#5o|%#-7x|%#08x\n", 8, 0, 255, 255, 0, 0, 8, 255, 255);
    printf("%hd %hu %hx\n", 200 * n, -n, -n);
    printf("%ld %lu %lld %llu %llx %lo %li\n", (long)big, (long)big, big, big, big, (long)big, (long)big);
    printf("%+d % d %+u % u %+x %-6d|%06d %-06d|%.5d %8.5d %08.5d|%.0d|%+.0d\n", n, n, n, n, n, n, -n, n, -n, n, n, 0, 0);
    printf("%*d|%-*d|%*d|\n", 6, n, 6, n, -6, n);
    printf("%c%c|%3c|%-3c|%%|\n", 'a', 'b' + 256, 'c', 'd');
    printf("%s|%8s|%-8s|%.2s|%5.1s|%s\n", "text", "text", "text", "text", "text", "größe");
    printf("%7s|%.3s|\n", "größe", "größe" + 4);
    printf("%f %.0f %#.0f %+e %E %g %G %#g %10.3f|%-10.3e|%010.2f % f %lf\n", x, x, x, x, x, x, x / 1e9, x, x, x, -x, x, x);
    printf("%a %A %.2a %a %a %20a|%+a\n", x, x, x, 1.0, (double)zero, 0.5, 3.0);
    printf("%f %F %e %g %08f %+f %-6f|%a\n", infinity, infinity, -infinity, infinity, infinity, infinity, infinity, infinity);
    printf("%f %F %+g %06f %f %f\n", nan, nan, nan, nan, zero / zero, sqrtf(zero - 1));
    printf("%f %f %g\n", infinity - x * infinity, sqrt(-x), -zero);
    printf("%p %p %12p|%-12p|\n", (void*)0, (void*)0x1234, (void*)0x1234, (void*)0x1234);
    printf("%s|\n", (const char*)nullptr);
    printf("%y %d\n", n);
    printf("%5%|%d\n", n);
    int none = printf("none\n"), three = printf("%d %f %s\n", n, x, "three"), null = printf((const char*)nullptr);
    printf("printf gave %d, %d and %d\n", none, three, null);
}

int main()
{
    show<<<1, 1>>>(200, -5000000000, 1234.5678, INFINITY, NAN, 0);
    return cudaDeviceSynchronize();
}
