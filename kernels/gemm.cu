// The f32 entry points of convolution and linear layers. gemm.cuh has the formulas and the
// tiling. The table in src/ops/gemm/cuda.rs has the same tile sizes.
#include "gemm.cuh"

// Small, because the experiments' layers are: LeNet's have 2 to 120 filters.
using SmallTiles = Tiled<16, 64, 16, 4>;
// For GEMMs with hundreds of rows and columns. A longer round would not fit in the 128
// registers that leave room for two blocks.
using LargeTiles = Tiled<128, 128, 8, 8>;
// The same part of C on four warps of 64 x 64, with 16 x 8 in each thread.
using WarpTiles = Tiled<128, 128, 8, 8, 16>;

#define VARIANTS(name, Pass)                                                                 \
  KERNEL(256) name##_plain(GemmArgs a) { plain_gemm<Pass>(a); }                              \
  KERNEL(SIDE* SIDE) name##_shared(GemmArgs a) { shared_gemm<Pass>(a); }                     \
  KERNEL(SmallTiles::THREADS) name##_tiled(GemmArgs a) { SmallTiles::gemm<Pass>(a); }        \
  KERNEL(LargeTiles::THREADS, 2) name##_tiled_8x8(GemmArgs a) { LargeTiles::gemm<Pass>(a); } \
  KERNEL(WarpTiles::THREADS, 2) name##_warp_tiled(GemmArgs a) { WarpTiles::gemm<Pass>(a); }

FOR_EACH_PASS(VARIANTS)

struct SumSlicesArgs {
  const float *weight_slices, *bias_slices;  // [slice][weights], [slice][biases]
  float *dw, *db;
  u64 weights, biases, slices;
};

// Adds up the slices of a weight gradient in order, with one thread for each weight or bias.
// Atomics would save this launch, but their order, and so the bits, would change between runs.
KERNEL(256) sum_slices(SumSlicesArgs a) {
  u64 index = thread_in_grid();
  if (index >= a.weights + a.biases) return;
  const bool bias = index >= a.weights;
  if (bias) index -= a.weights;
  const float* from = (bias ? a.bias_slices : a.weight_slices) + index;
  const u64 stride = bias ? a.biases : a.weights;
  float sum = 0.0f;
#pragma unroll 8
  for (u64 slice = 0; slice < a.slices; ++slice) sum += from[slice * stride];
  (bias ? a.db : a.dw)[index] = sum;
}
