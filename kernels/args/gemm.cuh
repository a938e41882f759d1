// The arguments of `linear-*` and `conv-*`.
#pragma once
#include "common.cuh"

// Division by a constant as a multiply and a shift, exact below 2^31.
struct Divisor {
  u32 value, magic, shift;
  DEVICE u32 quotient(u32 n) const { return (__umulhi(n, magic) + n) >> shift; }
};

struct GemmArgs {
  const float *x, *weights, *bias, *dy;
  float *out, *bias_out;  // y, dx, or dw and db
  u32 models, sharing;    // `sharing` consecutive models read one x
  u32 tiles, channels, out_height, taps;
  u32 slices, slice_length;  // how the weight gradient cuts up k
  Divisor filters, window, window_area, width, pixels, out_width, positions;
};

struct SumSlicesArgs {
  const float *weight_slices, *bias_slices;  // [slice][weights], [slice][biases]
  float *dw, *db;
  u64 weights, biases, slices;
};
