// The arguments of `peak-*`.
#pragma once
#include "common.cuh"

struct PeakArgs {
  float* values;
  u64 count;  // a multiple of 16
  u32 rounds;
  float factor, addend;
};

struct TensorPeakArgs {
  float* values;  // four neighbours have the same
  u32 rounds;
};
