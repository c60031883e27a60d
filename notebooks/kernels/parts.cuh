// The stretch of K that falls to this block, whose part of K is number blockIdx.z. Each part
// is a whole number of steps, and the last may be shorter than the others.
struct Stretch { int begin, end; };

__device__ Stretch my_stretch(int k, int step)
{
    int steps = (k + step - 1) / step, steps_each = (steps + gridDim.z - 1) / gridDim.z;
    int begin = blockIdx.z * steps_each * step;
    return {begin, begin + min(steps_each * step, k - begin)};
}
