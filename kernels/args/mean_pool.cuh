// The arguments of `mean-pool-*`.
#pragma once
#include "common.cuh"

struct MeanPoolArgs {
  float *x, *y;  // in the backward pass, their gradients
  u64 planes, pixels;
};
