// A launch normally starts only when the one before it has finished, which leaves a gap of a
// microsecond or two. On Hopper and later, a kernel may start early if it does the waiting itself.
// gpulab launches a kernel in that way if its compiled code holds the wait below.

// Call this before touching global memory.
__device__ void await_earlier_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next launch may start its blocks once all of this one's have come past here.
__device__ void admit_next_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
