// A ring of stages, which a producer fills and the 8 warps of two consumers use. The steps are
// counted from 0, and step s has stage s % STAGES, in that stage's round s / STAGES.
#include "hopper.cuh"

template <class Stage, int STAGES, int CLUSTER = 1> struct Ring {
    Stage stages[STAGES];
    Barrier full[STAGES], empty[STAGES];

    __device__ void init()
    {
        if (threadIdx.x < STAGES) {
            full[threadIdx.x].init(1);
            empty[threadIdx.x].init(8 * CLUSTER);  // a load may overwrite every block's stage
        }
        sync_cluster();
    }
    template <class Loads> __device__ void fill(unsigned step, Loads start_loads)
    {
        unsigned stage = step % STAGES, round = step / STAGES;
        if (round > 0) empty[stage].wait(round - 1);
        full[stage].arrive_expecting(sizeof(Stage));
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
