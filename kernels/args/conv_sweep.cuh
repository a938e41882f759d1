// The arguments of `conv-sweep`, and its shared memory. conv_sweep.cu explains the layouts.
#pragma once
#include "net_sweep.cuh"

constexpr u32 CONV_WARPS = 16;
constexpr u32 CONV_LAYERS = 12;  // the most, over both of a model's nets
// A vector is this many channels of a pixel, in bf16. Its planes follow each other, and are padded
// to an odd number, so that eight vectors lie in different banks.
constexpr u32 VECTOR = 8;
constexpr u32 VECTOR_PLANE = 2 * VECTOR;  // in bytes

// Places in shared memory and steps between them are in bytes. Positions are counted over a turn.
struct ConvLayer {
  u32 is_first, is_last;  // in its net
  u32 out_vectors;
  u32 depth;             // the tiles along the taps
  u32 positions;         // of the window; under max pooling, of a square's first corner
  u32 corners;           // of a square: 4, 2, or without max pooling 1
  u32 x_across, x_down;  // from a corner's window to the next's
  u32 mean_pixels;       // how many a mean has, or 0
  u32 x, w, b, y;
  u32 winners;                                      // or 0 if nothing is pooled
  u32 floats;                                       // the logits or the terms of the means; or 0
  u32 y_pitch, winners_pitch;                       // from a vector of channels to the next
  u32 windows, taps, squares, dx_windows, dx_taps;  // the tables, which end at w
  u32 first_word;                                   // of the tables in global memory

  u32 dz, dz_pitch, dz_across, dz_down;  // dz is y if nothing is pooled
  u32 dx_positions, dx_vectors;
  u32 window_area;  // 1 for a linear layer
  float dx_scale;   // undoes the mean of the layer before

  u32 bias_row;     // the row of dw that is db
  u32 split_shift;  // the logarithm of how many warps share the positions of a tile of dw
  u32 gradients;    // where [split][unit][row of dw] starts, in floats
  u32 inputs, outputs;
  u32 channel_weights;  // of a unit, in a row, that belong to one channel; 1 for a first layer
  u32 weights, bias;    // where they start among the parameters in global memory

  DEVICE u32 dw_tiles() const { return bias_row / TILE + 1; }
};

struct ConvModel {
  Training training;
  const u32* tables;
  float* gradients;
  ConvLayer layers[CONV_LAYERS];  // of one net, and then of any second
  float scale, shift;
  u32 height, width;
  u32 input_pitch, unused;  // the floats from a row of the inputs to the next
  u32 rows;                 // that the block takes at a time
  u32 bytes;                // of shared memory
};

// Shared memory starts with this. The inputs of a turn follow, in f32, and then the layers, and
// last a dz that the pooled layers take in turn.
struct ConvNotes {
  u32 zeros[12], ones[12];  // two vectors
  float one;
  u32 unused[3];
  Sample samples[ROWS];  // of the coming turn
  u32 answers[ROWS];
  float totals[ROWS];  // the losses so far, by the row of a turn
  ConvModel model;
};

// An odd number of quads in a row puts eight rows in different banks.
struct ConvInputLayout {
  u32 start, rows, features;
  u32 pitch = round_up(features, 4) | 4;
  u32 end = start + 4 * rows * pitch;
};

// A layer, from `start` on. The positions and pixels are those of a whole turn, and a part that the
// layer lacks has none.
struct ConvLayout {
  u32 start, planes, tap_vectors, out_vectors;
  u32 positions, tap_words, square_words, dx_positions, dx_tap_vectors;
  u32 pixels, winner_positions, float_positions;
  u32 vector_bytes = (planes | 1) * VECTOR_PLANE;
  u32 windows = start;
  u32 taps = windows + 4 * round_up(positions, TILE);
  u32 squares = taps + 4 * round_up(tap_words, TILE);
  u32 dx_windows = squares + 4 * round_up(square_words, 4);
  u32 dx_taps = dx_windows + 8 * round_up(dx_positions, TILE);
  u32 w = dx_taps + 8 * round_up(dx_tap_vectors, 2);
  // A product reads vectors in pairs, along the taps or along the units.
  u32 w_blocks = max(round_up(tap_vectors, 2) * out_vectors, tap_vectors* out_vectors + 1);
  u32 b = w + w_blocks * VECTOR * vector_bytes;
  u32 y = b + 4 * VECTOR * out_vectors;
  u32 y_pitch = pixels * vector_bytes, winners_pitch = winner_positions * VECTOR_PLANE;
  u32 winners = y + out_vectors * y_pitch;
  u32 floats = winners + out_vectors * winners_pitch;
  u32 end = floats + 4 * VECTOR * out_vectors * float_positions;
};
