# cmake -S . -B build/cmake && cmake --build build/cmake
# Add -DCMAKE_CUDA_ARCHITECTURES=90 to the first command for another card than this machine's,
# and -DCMAKE_BUILD_TYPE=Debug for cuda-gdb.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug")

# With no card named, the driver would have to compile PTX, and one that is older than the toolkit refuses to.
execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE cards ERROR_QUIET)
if(cards MATCHES "^([0-9]+)[.]([0-9])" AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES "${CMAKE_MATCH_1}${CMAKE_MATCH_2}" CACHE STRING "The card to build for")
endif()
project(programs LANGUAGES C CXX CUDA)

find_package(CUDAToolkit REQUIRED)
set(CMAKE_BUILD_RPATH "${CUDAToolkit_LIBRARY_DIR}")
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:$<IF:$<CONFIG:Debug>,-G,-lineinfo>>")

add_executable(matadd matadd.cu)
add_executable(bugs bugs.cu)

add_library(gpu_dgemm STATIC dgemm.cu)
target_link_libraries(gpu_dgemm PRIVATE CUDA::cublas)
add_executable(dgemm dgemm_main.c)
target_link_libraries(dgemm PRIVATE gpu_dgemm)

add_executable(sgemm_bench sgemm_bench.cu)
target_link_libraries(sgemm_bench PRIVATE CUDA::cublas)

add_executable(row_sums row_sums_main.cu row_sums.c)
target_link_libraries(row_sums PRIVATE CUDA::cudart)
