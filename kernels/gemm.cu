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

KERNEL(256) conv_forward_plain(GemmArgs a) { plain_gemm<Forward<true>>(a); }
KERNEL(256) conv_input_gradient_plain(GemmArgs a) { plain_gemm<InputGradient<true>>(a); }
KERNEL(256) conv_weight_gradient_plain(GemmArgs a) { plain_gemm<WeightGradient<true>>(a); }
KERNEL(256) linear_forward_plain(GemmArgs a) { plain_gemm<Forward<false>>(a); }
KERNEL(256) linear_input_gradient_plain(GemmArgs a) { plain_gemm<InputGradient<false>>(a); }
KERNEL(256) linear_weight_gradient_plain(GemmArgs a) { plain_gemm<WeightGradient<false>>(a); }

KERNEL(SIDE* SIDE) conv_forward_shared(GemmArgs a) { shared_gemm<Forward<true>>(a); }
KERNEL(SIDE* SIDE) conv_input_gradient_shared(GemmArgs a) { shared_gemm<InputGradient<true>>(a); }
KERNEL(SIDE* SIDE) conv_weight_gradient_shared(GemmArgs a) { shared_gemm<WeightGradient<true>>(a); }
KERNEL(SIDE* SIDE) linear_forward_shared(GemmArgs a) { shared_gemm<Forward<false>>(a); }
KERNEL(SIDE* SIDE) linear_input_gradient_shared(GemmArgs a) {
  shared_gemm<InputGradient<false>>(a);
}
KERNEL(SIDE* SIDE) linear_weight_gradient_shared(GemmArgs a) {
  shared_gemm<WeightGradient<false>>(a);
}

KERNEL(SmallTiles::THREADS) conv_forward_tiled(GemmArgs a) { SmallTiles::gemm<Forward<true>>(a); }
KERNEL(SmallTiles::THREADS) conv_input_gradient_tiled(GemmArgs a) {
  SmallTiles::gemm<InputGradient<true>>(a);
}
KERNEL(SmallTiles::THREADS) conv_weight_gradient_tiled(GemmArgs a) {
  SmallTiles::gemm<WeightGradient<true>>(a);
}
KERNEL(SmallTiles::THREADS) linear_forward_tiled(GemmArgs a) {
  SmallTiles::gemm<Forward<false>>(a);
}
KERNEL(SmallTiles::THREADS) linear_input_gradient_tiled(GemmArgs a) {
  SmallTiles::gemm<InputGradient<false>>(a);
}
KERNEL(SmallTiles::THREADS) linear_weight_gradient_tiled(GemmArgs a) {
  SmallTiles::gemm<WeightGradient<false>>(a);
}

KERNEL(LargeTiles::THREADS, 2) conv_forward_tiled_8x8(GemmArgs a) {
  LargeTiles::gemm<Forward<true>>(a);
}
KERNEL(LargeTiles::THREADS, 2) conv_input_gradient_tiled_8x8(GemmArgs a) {
  LargeTiles::gemm<InputGradient<true>>(a);
}
KERNEL(LargeTiles::THREADS, 2) conv_weight_gradient_tiled_8x8(GemmArgs a) {
  LargeTiles::gemm<WeightGradient<true>>(a);
}
KERNEL(LargeTiles::THREADS, 2) linear_forward_tiled_8x8(GemmArgs a) {
  LargeTiles::gemm<Forward<false>>(a);
}
KERNEL(LargeTiles::THREADS, 2) linear_input_gradient_tiled_8x8(GemmArgs a) {
  LargeTiles::gemm<InputGradient<false>>(a);
}
KERNEL(LargeTiles::THREADS, 2) linear_weight_gradient_tiled_8x8(GemmArgs a) {
  LargeTiles::gemm<WeightGradient<false>>(a);
}

KERNEL(WarpTiles::THREADS, 2) conv_forward_warp_tiled(GemmArgs a) {
  WarpTiles::gemm<Forward<true>>(a);
}
KERNEL(WarpTiles::THREADS, 2) conv_input_gradient_warp_tiled(GemmArgs a) {
  WarpTiles::gemm<InputGradient<true>>(a);
}
KERNEL(WarpTiles::THREADS, 2) conv_weight_gradient_warp_tiled(GemmArgs a) {
  WarpTiles::gemm<WeightGradient<true>>(a);
}
KERNEL(WarpTiles::THREADS, 2) linear_forward_warp_tiled(GemmArgs a) {
  WarpTiles::gemm<Forward<false>>(a);
}
KERNEL(WarpTiles::THREADS, 2) linear_input_gradient_warp_tiled(GemmArgs a) {
  WarpTiles::gemm<InputGradient<false>>(a);
}
KERNEL(WarpTiles::THREADS, 2) linear_weight_gradient_warp_tiled(GemmArgs a) {
  WarpTiles::gemm<WeightGradient<false>>(a);
}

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
