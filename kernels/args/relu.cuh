// The arguments of `relu-*` and `relu-pool-*`.
#pragma once
#include "common.cuh"

struct ReluArgs {
  const float *x, *dy;
  float* out;  // y, or dx
  u64 planes;
  u32 height, width, window, window_rows;
};
