// Moves four values between a matrix and registers, with no padded copy. If every row starts at a
// multiple of four values, they are neighbours, and move in one wide access. If not, they move one
// by one, and lie `gap` apart so that neighbouring threads can take neighbouring values.
#pragma once
#include <cuda_fp16.h>

template <class T> struct alignas(4 * sizeof(T)) Four { T values[4]; };

// The compiler would copy a struct of halves one by one, so it is shown them as integers.
template <class T> __device__ void copy_whole(Four<T>& to, const Four<T>& from)
{
    if constexpr (sizeof(T) == 2)
        reinterpret_cast<uint2&>(to) = reinterpret_cast<const uint2&>(from);
    else to = from;
}

// `room` is how many such values the matrix has before its edge, and may be 0 or less.
template <bool WIDE, class T>
__device__ Four<T> four_or_zeros(const T* first, int room, int gap = 1)
{
    Four<T> four = {};
    if (WIDE && room > 0) copy_whole(four, *reinterpret_cast<const Four<T>*>(first));
    for (int j = 0; j < 4; ++j)
        if (!WIDE && j < room) four.values[j] = first[j * gap];
    return four;
}

template <bool WIDE, class T>
__device__ void store_four(T* first, int room, int gap, const float* values)
{
    // Adding 0 makes a copy for the wide store, as in pipelined.cu.
    Four<T> four = {T(values[0] + 0), T(values[1] + 0), T(values[2] + 0), T(values[3] + 0)};
    if (WIDE && room > 0) copy_whole(*reinterpret_cast<Four<T>*>(first), four);
    for (int j = 0; j < 4; ++j)
        if (!WIDE && j < room) first[j * gap] = four.values[j];
}

template <class T> __device__ float4 as_floats(Four<T> four)
{
    return {four.values[0], four.values[1], four.values[2], four.values[3]};
}

// Value<1> is half, and Value<0> is float.
template <bool HALF> struct Type { using Chosen = float; };
template <> struct Type<true> { using Chosen = half; };
template <bool HALF> using Value = typename Type<HALF>::Chosen;
