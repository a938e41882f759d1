// The entry points of convolution and linear layers. affine.cuh has the formulas and the tiling.
#include "affine.cuh"

#define VARIANTS(name, Pass)                                         \
  KERNEL(256) name##_plain(AffineArgs a) { plain_product<Pass>(a); } \
  KERNEL(TILED_THREADS) name##_tiled(AffineArgs a) { tiled_product<Pass>(a); }

VARIANTS(conv_forward, Forward<true>)
VARIANTS(conv_input_gradient, InputGradient<true>)
VARIANTS(conv_weight_gradient, WeightGradient<true>)
VARIANTS(linear_forward, Forward<false>)
VARIANTS(linear_input_gradient, InputGradient<false>)
VARIANTS(linear_weight_gradient, WeightGradient<false>)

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
