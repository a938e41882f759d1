// The arguments of `mlp-sweep`.
#pragma once
#include "net_sweep.cuh"

constexpr u32 THREADS = 256;
constexpr u32 MODEL_LAYERS = 6;  // the most, over both of its nets

struct Layer {
  u32 inputs, outputs;
  u32 in_pitch, out_pitch;  // the floats in a row of x and of w, and in a row of y
  u32 x, y, w;              // where they start in the workspace
  u32 first_tile;           // among the model's 4 x 4 tiles of weights
  u32 weights, bias;        // where they start among the parameters in global memory
  u32 is_first, is_last;    // in its net

  DEVICE u32 in_quads() const { return (inputs + 3) / 4; }
  DEVICE u32 out_quads() const { return (outputs + 3) / 4; }
};

struct Model {
  Training training;
  const Layer* layers;  // of one net, and then of any second
  float* workspace;
  u32 tiles;
  u32 weight_floats;  // from a weight to its gradient, and on to each moment
  u32 input_floats;   // from one buffer of inputs to the other
  u32 output_floats;  // from a layer's output to its gradient
  u32 floats, unused;
};

// The rest is for mlp_sweep_tensor.cu, whose matrices are in tiles of TILE x TILE bf16s. The planes
// of a tile follow each other.
constexpr u32 PLANE_BYTES = 2 * TILE * TILE;
// A lane keeps eight gradients of a tile of weights, and one of a bias.
constexpr u32 TILE_GRADIENTS = 9 * WARP;

// Shared memory starts with the inputs of `rows` rows.
struct InputLayout {
  u32 planes, rows, inputs;
  u32 end = rows / TILE * round_up(inputs, TILE) / TILE * planes * PLANE_BYTES;
};

// Each layer follows, from `start` on. `is_last` is 1 for a net's last layer, whose y is in f32.
struct LayerLayout {
  u32 start, planes, rows, inputs, outputs, is_last;
  u32 in_tiles = round_up(inputs, TILE) / TILE, out_tiles = round_up(outputs, TILE) / TILE;
  // An odd number of quads, so that eight rows lie in different banks.
  u32 logit_pitch = round_up(outputs, 4) | 4;
  u32 y_bytes = rows / TILE * out_tiles * planes * PLANE_BYTES;
  u32 w = start;
  u32 dy = w + in_tiles * out_tiles * planes * PLANE_BYTES;
  u32 y = dy + y_bytes;
  u32 b = y + is_last * 4 * rows * logit_pitch + (1 - is_last) * y_bytes;
  u32 end = round_up(b + 4 * TILE * out_tiles, 128);
};

struct TensorLayer {
  u32 in_tiles, out_tiles;
  u32 x, w, b, y, dy;  // where they start in shared memory, in bytes
  u32 logit_pitch;     // the floats in a row of y, or 0 if the layer is not its net's last
  u32 dx;              // the dy of the layer before, or 0 if the layer is its net's first
  u32 tiles;           // of w
  u32 inputs, outputs;
  u32 weights, bias;  // where they start among the parameters in global memory
};

struct TensorModel {
  Training training;
  TensorLayer layers[MODEL_LAYERS];  // of one net, and then of any second
  float* gradients;                  // [tile][TILE_GRADIENTS], for a batch of more than `rows`
  u32 tiles;
  u32 rows;  // that the block takes at a time: 64, 32 or 16
};
