// The arguments of `cross-entropy` and `method-loss`.
#pragma once
#include "common.cuh"

struct Knob {
  float a, b;
};

struct LossArgs {
  Batch batch;
  const float* logits;  // [model][tile][head][TILE]
  const Knob* knobs;    // [model]
  const float* side;    // [model][total]; for the softmax, probabilities as [total][head]; or null
  float *dlogits, *totals;
  u32 models, heads, kind;
};
