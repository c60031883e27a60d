// A ring of stages, which a producer fills and consumers of 4 warps each use. The steps are
// counted from 0, and step s has stage s % STAGES, in that stage's round s / STAGES.
#include "hopper.cuh"

template <class Stage, int STAGES, int CLUSTER = 1, int CONSUMERS = 2> struct Ring {
    Stage stages[STAGES];
    Barrier full[STAGES], empty[STAGES];

    __device__ void init()
    {
        if (threadIdx.x < STAGES) {
            full[threadIdx.x].init(1);
            // A load may overwrite this stage in every block of the cluster.
            empty[threadIdx.x].init(4 * CONSUMERS * CLUSTER);
        }
        if (CLUSTER > 1) sync_cluster();
        else __syncthreads();
    }
    template <class Loads>
    __device__ void fill(unsigned step, Loads start_loads, int bytes = sizeof(Stage))
    {
        unsigned stage = step % STAGES, round = step / STAGES;
        if (round > 0) empty[stage].wait(round - 1);
        full[stage].arrive_expecting(bytes);
        start_loads(stages[stage], full[stage]);
    }
    __device__ Stage& take(unsigned step)
    {
        full[step % STAGES].wait(step / STAGES);
        return stages[step % STAGES];
    }
    __device__ void release(unsigned step)
    {
        int block = threadIdx.x % 32;  // a warp's first lane tells block 0, its second block 1, ...
        if (block < CLUSTER) empty[step % STAGES].arrive_in(block);
    }
};
