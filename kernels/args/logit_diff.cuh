// The arguments of `logit-diff`.
#pragma once
#include "common.cuh"

struct LogitDiffArgs {
  float* outputs;  // [net][tile][2 * each][TILE]
  float* logits;   // [model][tile][heads][TILE]
  u64 count;       // of the logits
  u32 tiles, heads, each, backward;
};
