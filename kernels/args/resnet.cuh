// The arguments of `resnet-inference`.
#pragma once
#include "common.cuh"

constexpr u32 ZEROS = 64 << 10;  // where 128 bytes of them lie, after the tensors

// A square tensor in shared memory, as [eight channels][pixel][channel].
struct SharedTensor {
  u32 start, channels, side;

  DEVICE u32 eight_bytes() const { return (side * side + 7) / 8 * 128; }
  DEVICE u32 at(u32 channel, u32 pixel) const {
    return start + channel / 8 * eight_bytes() + 16 * pixel + 2 * (channel % 8);
  }
};

struct Conv {
  SharedTensor x, y, shortcut;  // a shortcut of no channels adds nothing
  u32 stride;
  u32 reciprocal;     // 2^16 / y.side, rounded up
  u32 weights, bias;  // among the parameters
  u32 first_square;   // among the packed squares of 16 filters and 16 channels

  DEVICE u32 chunks() const { return (x.channels + 15) / 16; }
  DEVICE u32 line_of(u32 pixel) const { return pixel * reciprocal >> 16; }
};

struct ResnetArgs {
  Inputs inputs;
  const Sample* samples;
  const float* parameters;
  const Conv* convs;
  uint4* packed;  // [square][tap][plane][lane]
  float* scores;  // [output][total]
  u32 conv_count, total, first_row;
  u32 outputs, head_weights, head_bias;  // with no outputs, the scores are the means
  float scales[3], shifts[3];            // from a stored value to what the stem sees
};
