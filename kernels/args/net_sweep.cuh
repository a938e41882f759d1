// What the arguments of `mlp-sweep` and `conv-sweep` share.
#pragma once
#include "loss.cuh"
#include "optimizer.cuh"
#include "traced_loss.cuh"

constexpr u32 ROWS = 64;  // the most that a block takes at a time

// What every kernel must know of a model, whatever its layout.
struct Training {
  Inputs inputs;
  Optimizer optimizer;
  TracedLoss traced;
  float* parameters;
  const Sample* samples;
  const Rate* rates;
  const Knob* knob;
  const float* side;  // [position]; for the softmax, probabilities as [position][class]; or null
  float* total;
  u32 layer_count, nets;
  u32 is_softmax, kind;  // a traced loss counts as a softmax, whose logits it has
  u32 differences;       // whether a head is the second of two outputs less the first
  u32 unused;
};

template <class M>
struct SweepArgs {
  const M* models;
  u32 start, end, batch;  // the launch takes these of each list's rows
  u32 traced_room;  // where a traced loss has room in shared memory, or 0 for its own in global
};
