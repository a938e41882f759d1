// What every kernel file shares: the tensor layout, batches, and sums in a fixed order.
//
// An activation tensor is [model][tile][feature][TILE]. A tile is TILE consecutive rows of the
// batch, so the row is the fastest axis. Rows past the end of the batch are padding: their inputs
// and their gradients are zero, and ops treat them like any other row.
//
// Each kernel takes one struct by value. The launch in Rust lists the same fields in the same
// order, and its size is checked against the PTX.
#pragma once

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 TILE = 16;
constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

#define DEVICE __device__ __forceinline__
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

// One row of a group's training set.
struct Sample {
  u32 row;       // in the uploaded inputs
  u32 position;  // in the group's own list, where side data is kept
  u32 answer;    // the class to learn
  u32 view;      // how an image is mirrored and moved; at 0 it is as stored
};

// The uploaded inputs: rows of `width` bytes or floats, padded with zeros to a multiple of 16
// bytes.
struct Inputs {
  const u32* words;
  u32 width, pitch;  // pitch: words from one row to the next
  u32 floats, unused;

  DEVICE float at(u32 row, u32 column) const {
    const u32* start = words + u64(row) * pitch;
    if (floats) return __uint_as_float(start[column]);
    return float(reinterpret_cast<const u8*>(start)[column]);
  }

  // A sample's image is padded by 4 zeros, cropped, and perhaps mirrored. These are the stored line
  // and column that are seen at y and x. They wrap when negative.
  DEVICE static u32 line_of(const Sample& sample, u32 y) {
    return y + ((sample.view / 18 + 4) % 9 - 4);
  }
  DEVICE static u32 column_of(const Sample& sample, u32 x, u32 across) {
    return (sample.view % 2 ? across - 1 - x : x) + (sample.view / 2 + 4) % 9 - 4;
  }

  DEVICE float pixel(const Sample& sample, u32 channel, u32 y, u32 x, u32 down, u32 across) const {
    y = line_of(sample, y);
    x = column_of(sample, x, across);
    return y < down && x < across ? at(sample.row, (channel * down + y) * across + x) : 0.0f;
  }
};

// The batch of the current step. A graph freezes its arguments, so the step is read from memory.
struct Batch {
  const Sample* samples;  // [group][total]
  const u32* step;
  u32 groups, total;
  u32 size, rows;  // the rows of a full batch, and of this one

  DEVICE u32 tiles() const { return (rows + TILE - 1) / TILE; }
  // A step past the list's end takes its last rows, so that no step can reach outside a buffer.
  DEVICE u32 start() const { return min(*step * size, total - rows); }
  DEVICE const Sample* of_group(u32 group) const { return samples + u64(group) * total + start(); }
  DEVICE const Sample* of_model(u32 model, u32 models) const {
    return of_group(model / (models / groups));
  }
  // Where feature 0 of a model's row lies, in a tensor of `features` features.
  DEVICE u64 locate(u32 model, u32 row, u32 features) const {
    return (u64(model) * tiles() + row / TILE) * features * TILE + row % TILE;
  }
};

DEVICE u64 thread_in_grid() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The same in one multiply-add, for thread blocks of 256. It shows in kernels that do little else.
DEVICE u64 thread_in_grid_of_256() {
  u64 index;
  asm("mad.wide.u32 %0, %1, 256, %2;" : "=l"(index) : "r"(blockIdx.x), "l"(u64(threadIdx.x)));
  return index;
}

DEVICE float4 load4(const float* at) { return *reinterpret_cast<const float4*>(at); }
DEVICE void store4(float* at, float4 value) { *reinterpret_cast<float4*>(at) = value; }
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
