// The arguments of `lenet-step`.
#pragma once
#include "optimizer.cuh"

constexpr u32 WINDOW = 5, TAPS = WINDOW * WINDOW, MOST_CLASSES = 16;
constexpr u32 SIDE0 = 28, FILTERS1 = 6, SIDE1 = 12, FILTERS2 = 16, SIDE2 = 4;
constexpr u32 PIXELS1 = SIDE1 * SIDE1, PIXELS2 = SIDE2 * SIDE2;
constexpr u32 UNITS0 = FILTERS2 * PIXELS2, UNITS1 = 120, UNITS2 = 84;

// What one image leaves for the update: the convolutions' gradients, and both factors of the linear
// layers'. The padding stays zero.
struct Record {
  float conv1_weights[152], conv1_bias[8], conv2_weights[FILTERS2 * FILTERS1 * TAPS],
      conv2_bias[16];
  float x0[UNITS0], x1[UNITS1], x2[UNITS2];
  float dz1[UNITS1], dz2[UNITS2], dz3[MOST_CLASSES];
  float one, loss, unused[2], zeros[4];
};

// Where in a record four neighbouring parameters find their gradient, as a vector times a factor.
struct Term {
  u32 vector, factor;
};

// Up to 4 rows of 16 parameters, whose gradient is a record's `factor` for the row times its
// `vector` for the column. With no rows, it is the loss, which goes to the total.
struct alignas(16) UpdateTile {
  u32 vector, factor, first;
  u16 pitch;
  u8 rows, columns;
};

struct LenetArgs {
  Inputs inputs;
  Optimizer optimizer;
  float* parameters;
  const Sample* samples;  // [rows]
  const Rate* rate;
  Record* records;    // [rows]
  const Term* terms;  // [count / 4]; for the `cluster` variant, an UpdateTile for each warp
  float* total;       // the summed loss is added here
  u32 starts[10];     // of each layer's weights and biases among the parameters
  u32 count, rows, classes;
  float scale, shift;
};
