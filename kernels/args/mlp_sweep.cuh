// The arguments of `mlp-sweep`.
#pragma once
#include "loss.cuh"
#include "optimizer.cuh"

constexpr u32 THREADS = 256;
constexpr u32 ROWS = 64;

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
  Inputs inputs;
  Optimizer optimizer;
  float* parameters;
  const Sample* samples;
  const Rate* rates;
  const Knob* knob;
  const float* side;  // or null
  float* total;
  const Layer* layers;  // of one net, and then of any second
  float* workspace;
  u32 layer_count, nets, tiles;
  u32 weight_floats;  // from a weight to its gradient, and on to each moment
  u32 input_floats;   // from one buffer of inputs to the other
  u32 output_floats;  // from a layer's output to its gradient
  u32 floats;
  u32 is_softmax, kind;
  u32 differences;  // whether a head is the second of two outputs less the first
};

struct SweepArgs {
  const Model* models;
  u32 start, end, batch;  // the launch takes these of each list's rows
};
