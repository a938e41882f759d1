// The arguments of `linear-sweep`, and the dynamic shared memory of its variants.
#pragma once
#include "loss.cuh"
#include "optimizer.cuh"

struct Model {
  Optimizer optimizer;
  float* parameters;  // the flat buffer of this model's sweep
  u64 weights, bias;  // where w[head][width] and b[head] start in it
  const float* side;  // [position], or null
  float* total;       // the summed loss is added here
  Knob knob;
  u32 kind, group;
};

// One of the heads that a thread block trains, in the variants where it has several models. A
// model's heads sit side by side.
struct HeadSlot {
  u32 model, head;  // an empty slot has the block's first model, and a head past the model's last
};

struct SweepArgs {
  Inputs inputs;
  const Model* models;    // [model]
  const HeadSlot* slots;  // [block][slot]
  const Sample* samples;  // [group][total]
  const Rate* rates;      // [step of the epoch]
  float4* scratch;        // [block][2][batch], for the plain variant
  u32 total, batch, first_step, end_step;
  float scale;
  u32 two_passes;   // whether a loss needs the means of a batch that has several chunks
  u32 staged_rows;  // the rows that `tensor-*` stages at once
};

// Each layout below gives where its parts start, in bytes.

// `staged` holds a row of at most so many words in a warp's registers.
constexpr u32 STAGED_WORDS = 7 * WARP;

// It starts with the weights and four biases.
struct StagedShared {
  u32 heads, values_in_word, batch, words;
  u32 pitch = (words + 15) / 32 * 32 + 16;  // an even and an odd row then use different banks
  u32 logits = 4 * (heads * values_in_word * STAGED_WORDS + 4);
  u32 grads = logits + 16 * batch;
  u32 sides = grads + 16 * batch;
  u32 x = sides + 4 * batch;
  u32 bytes = x + 4 * batch * pitch;
};

// The side of a tensor-core fragment, and so the heads that a block of `tensor-*` trains.
constexpr u32 TENSOR_SLOTS = 16;

// It starts with four quarters of the sums. An operand has `size` bytes, and a line of them is
// padded by `skew` operands.
struct TensorShared {
  u32 size, skew, width, rows, staged_rows;
  u32 columns = round_up(width, TENSOR_SLOTS), pitch = columns + skew;
  u32 batch = round_up(rows, TENSOR_SLOTS), grad_pitch = batch + skew;
  u32 bias = 4 * 4 * TENSOR_SLOTS * max(batch, 4 * TENSOR_SLOTS);
  u32 grads = bias + 4 * TENSOR_SLOTS;
  u32 weights = grads + size * TENSOR_SLOTS * grad_pitch;
  u32 x = weights + size * TENSOR_SLOTS * pitch;
  u32 bytes = x + size * staged_rows * pitch;
};

// `integer`, `tiled` and `cluster` take a batch in chunks of so many rows.
constexpr u32 CHUNK_ROWS = 2 * WARP;
// In the first two: a warp's columns, its parts of four slots' logits, and a slot's `LossState`.
constexpr u32 WARP_COLUMNS = 64, QUAD_FLOATS = 4 * CHUNK_ROWS + 32, LOSS_STATE_BYTES = 512;

// It starts with the slots' states, and the gradients of the logits follow it. A thread has so
// many weights, each with so many moments, and 1 or 0 sums that wait between a batch's chunks.
struct PackedShared {
  u32 slots, warps, weights, moments_each, parked_each, tile_bytes;
  u32 parts = slots * LOSS_STATE_BYTES;
  u32 moments = parts + warps * slots * QUAD_FLOATS;
  u32 parked = moments + 4 * warps * WARP * weights * moments_each;
  u32 tiles = parked + 4 * warps * WARP * weights * parked_each;
  u32 bytes = tiles + warps * tile_bytes;
};

// The heads and the models of a cluster, its most blocks, and a block's GEMM warps.
constexpr u32 CLUSTER_SLOTS = 8, CLUSTER_MODELS = 4, MOST_BLOCKS = 8, GEMM_WARPS = 8;

// It follows the kernel's `Shared`. Each of a warp's columns has a chunk's inputs, and then the
// moments of every slot.
struct ClusterShared {
  u32 warp_columns, input_bytes, moments_each;
  u32 moments = GEMM_WARPS * warp_columns * CHUNK_ROWS * input_bytes;
  u32 bytes = moments + 4 * GEMM_WARPS * warp_columns * CLUSTER_SLOTS * moments_each;
};
