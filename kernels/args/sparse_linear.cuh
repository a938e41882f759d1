// The arguments of `sparse-linear` and its gradient.
#pragma once
#include "common.cuh"

// The gradient's thread block has this many threads, and owns the weights of this many inputs.
constexpr u32 SPARSE_THREADS = 128;
constexpr u32 SPARSE_INPUTS = 16;

struct SparseEntry {
  u32 column;
  float value;
};

// In the backward pass `weights`, `bias` and `y` hold gradients, and the first two are written.
struct SparseLinearArgs {
  Batch batch;
  const u32* starts;           // [row]: where its entries start, and then where the last row's end
  const SparseEntry* entries;  // a row's are in the order of their columns
  float* weights;              // [model][input][output]
  float* bias;                 // [model][output]
  float* y;                    // [model][tile][output][TILE]
  u32 models, inputs, outputs;
};
