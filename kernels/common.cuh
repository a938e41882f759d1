// What every kernel file shares: the tensor layout, batches, and sums in a fixed order.
//
// An activation tensor is [model][tile][feature][TILE]. A tile is TILE consecutive rows of the
// batch, so the row is the fastest axis. Rows past the end of the batch are padding: their inputs
// and their gradients are zero, and ops treat them like any other row.
#pragma once
#include "args/common.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

// Takes the threads of a block, and perhaps how many blocks a multiprocessor must have room for.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

// A kernel of your own may state its launch: see docs/own-kernel.md.
struct Launch {
  u32 blocks, threads, shared_bytes;
};

// A thread block has one T in shared memory for each type T.
template <class T>
DEVICE T& block_shared() {
  __shared__ T value;
  return value;
}
DEVICE u8* dynamic_shared() {
  extern __shared__ __align__(128) u8 dynamic_bytes[];
  return dynamic_bytes;
}
// An array that starts at this offset of a layout in args/.
template <class T>
DEVICE T* shared_at(u32 offset) {
  return reinterpret_cast<T*>(dynamic_shared() + offset);
}
// The T at this offset. The engine reads the comment off the PTX, and adds that many bytes to
// every launch of the kernel. A kernel may have one such T.
template <class T>
DEVICE T& dynamic_shared(u32 offset = 0) {
  asm volatile("// dynamic_shared_bytes %0" ::"n"(sizeof(T)));
  return *shared_at<T>(offset);
}

DEVICE u64 thread_in_grid() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The same in one multiply-add, for thread blocks of 256. It shows in kernels that do little else.
DEVICE u64 thread_in_grid_of_256() {
  u64 index;
  asm("mad.wide.u32 %0, %1, 256, %2;" : "=l"(index) : "r"(blockIdx.x), "l"(u64(threadIdx.x)));
  return index;
}

DEVICE float4 scaled(float4 v, float by) {
  return make_float4(v.x * by, v.y * by, v.z * by, v.w * by);
}

// Every lane gets the same bits: a butterfly adds the same pairs in each lane.
DEVICE float warp_sum(float value) {
#pragma unroll
  for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  }
  return value;
}

struct WarpSums {
  float of[WARP];
};

// The sum over a thread block of whole warps, in every thread. It may be called again at once.
// A kernel with a fixed number of threads can give it as THREADS.
template <u32 THREADS = 0>
DEVICE float block_sum(float value) {
  WarpSums& sums = block_shared<WarpSums>();
  const u32 lane = threadIdx.x % WARP;
  value = warp_sum(value);
  if (lane == 0) sums.of[threadIdx.x / WARP] = value;
  __syncthreads();
  value = lane < (THREADS ? THREADS : blockDim.x) / WARP ? sums.of[lane] : 0.0f;
  __syncthreads();
  return warp_sum(value);
}
