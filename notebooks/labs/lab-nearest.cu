// Finds the nearest station to each house. lab-nearest.ipynb sets the task.
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CUDA_CHECK(call)                                                                    \
    do {                                                                                    \
        cudaError_t error_ = (call);                                                        \
        if (error_ != cudaSuccess) {                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(error_)); \
            exit(EXIT_FAILURE);                                                             \
        }                                                                                   \
    } while (0)

constexpr int TILE = 128;  // threads in a block, and stations in a tile

struct Place {
    int x, y;
};

__device__ int squared_distance(Place a, Place b)
{
    return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
}

// One thread for each house. It writes the number of its house's station to `nearest`.
__global__ void find_nearest(const Place* houses, int n_houses, const Place* stations, int n_stations,
                             int* nearest)
{
    // BEGIN SOLUTION
    __shared__ Place tile[TILE];
    int house = blockIdx.x * blockDim.x + threadIdx.x;
    Place here = house < n_houses ? houses[house] : Place{0, 0};
    int best = 0, best_distance = INT_MAX;

    for (int first = 0; first < n_stations; first += TILE) {
        int in_tile = min(TILE, n_stations - first);
        if (threadIdx.x < in_tile) {
            tile[threadIdx.x] = stations[first + threadIdx.x];
        }
        __syncthreads();
        for (int i = 0; i < in_tile; ++i) {
            int distance = squared_distance(here, tile[i]);
            if (distance < best_distance) {
                best_distance = distance;
                best = first + i;
            }
        }
        __syncthreads();
    }
    if (house < n_houses) {
        nearest[house] = best;
    }
    // END SOLUTION
}

// All three arrays are in the host's memory. Fill `nearest`, which has an element for each house.
void assign_stations(const Place* houses, int n_houses, const Place* stations, int n_stations, int* nearest)
{
    // BEGIN SOLUTION
    Place *device_houses, *device_stations;
    int* device_nearest;
    CUDA_CHECK(cudaMalloc((void**)&device_houses, sizeof(Place) * n_houses));
    CUDA_CHECK(cudaMalloc((void**)&device_stations, sizeof(Place) * n_stations));
    CUDA_CHECK(cudaMalloc((void**)&device_nearest, sizeof(int) * n_houses));
    CUDA_CHECK(cudaMemcpy(device_houses, houses, sizeof(Place) * n_houses, cudaMemcpyHostToDevice));
    CUDA_CHECK(cudaMemcpy(device_stations, stations, sizeof(Place) * n_stations, cudaMemcpyHostToDevice));

    int blocks = (n_houses + TILE - 1) / TILE;
    find_nearest<<<blocks, TILE>>>(device_houses, n_houses, device_stations, n_stations, device_nearest);
    CUDA_CHECK(cudaGetLastError());

    CUDA_CHECK(cudaMemcpy(nearest, device_nearest, sizeof(int) * n_houses, cudaMemcpyDeviceToHost));
    CUDA_CHECK(cudaFree(device_houses));
    CUDA_CHECK(cudaFree(device_stations));
    CUDA_CHECK(cudaFree(device_nearest));
    // END SOLUTION
}

int main()
{
    int n_houses = 0, n_stations = 0;
    bool is_read = scanf("%d %d", &n_houses, &n_stations) == 2 && n_houses > 0 && n_stations > 0;
    std::vector<Place> places(is_read ? n_houses + n_stations : 0);
    for (Place& place : places) {
        is_read = is_read && scanf("%d %d", &place.x, &place.y) == 2;
    }
    if (!is_read) {
        fprintf(stderr, "Give the numbers of houses and of stations, and then x and y for each.\n");
        return EXIT_FAILURE;
    }

    std::vector<int> nearest(n_houses, -1);
    assign_stations(places.data(), n_houses, places.data() + n_houses, n_stations, nearest.data());

    for (int station : nearest) {
        printf("%d\n", station);
    }
}
