// The arguments of `narrow-sweep` and `narrow-score`.
#pragma once
#include "loss.cuh"
#include "optimizer.cuh"

constexpr u32 SIDE = 32, POOLED = 14, PLANE = POOLED * POOLED, TAPS = 75, HIDDEN = 15;
constexpr u32 UNIT = TAPS + 1, LAST_UNIT = HIDDEN + 1;
// Where each layer's parameters start.
constexpr u32 SECOND = 3 * UNIT, THIRD = 6 * UNIT, FOURTH = THIRD + HIDDEN * UNIT;
constexpr u32 PARAMETERS = FOURTH + 6 * LAST_UNIT;

// A thread block has two nets. They are two models, or the FIRST and SECOND net of one.
enum Role : u32 { ABSENT, WHOLE, FIRST_NET, SECOND_NET };

struct Net {
  Optimizer optimizer;
  float* parameters;  // the flat buffer of this net's sweep
  const float* side;  // [position], or null
  float* total;       // the summed loss is added here
  float* scores;      // [head][line], or null
  u32 starts[8];      // of this net's weights and biases for each layer
  Knob knob;
  u32 kind, heads, group, role;

  // Whether the net has the parameter that is number i in shared memory.
  DEVICE bool has(u32 i) const { return i < FOURTH + 2 * heads * LAST_UNIT; }

  // Where it lies in the flat buffer.
  DEVICE u32 place(u32 i) const {
    const u32 layer = i < THIRD ? i / SECOND : i < FOURTH ? 2 : 3;
    const u32 inputs = layer < 3 ? TAPS : HIDDEN;
    const u32 own = i - (layer < 3 ? layer * SECOND : FOURTH);
    const u32 unit = layer < 3 ? own / UNIT : own / LAST_UNIT, input = own - unit * (inputs + 1);
    return input < inputs ? starts[2 * layer] + unit * inputs + input
                          : starts[2 * layer + 1] + unit;
  }

  DEVICE float first_weight(u32 filter, u32 tap) const {
    return parameters[starts[0] + filter * TAPS + tap];
  }
};

struct NarrowArgs {
  Inputs inputs;
  const Net* nets;        // [duo][2]
  const Sample* samples;  // [group][total]
  const Rate* rate;
  float* partials;  // [duo][slice][2][PARAMETERS + 1]: a gradient, and then the loss
  u32 total, start, rows, slices;
  u32 line, scoring;  // a net's scores are `line` apart, and hold a batch or all rows
  float scale, shift;
};
