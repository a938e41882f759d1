// The arguments of `shuffle`, `gather`, `collect` and `advance`.
#pragma once
#include "common.cuh"

struct ShuffleArgs {
  const Sample* listed;  // [group][total]
  const u64* seeds;      // [group]
  Sample* shuffled;      // [group][total]
  u32 groups, total, half_bits, epoch;
  u32 views;  // if there are views, each sample gets a random one
};

struct GatherArgs {
  Inputs inputs;
  Batch batch;
  float* x;  // [group][tile][width][TILE]
  float scale, shift;
  u32 height, width;  // of an image
};

struct CollectArgs {
  Batch batch;
  const float* logits;  // [model][tile][head][TILE]
  float* scores;        // [model][head][total]
  u32 models, heads;
};

struct AdvanceArgs {
  u32* step;
};
