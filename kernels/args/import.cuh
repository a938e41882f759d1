// The arguments of `import`.
#pragma once
#include "common.cuh"

struct ImportArgs {
  const float* from;
  float* to;    // [row][pitch]
  u32* faults;  // how many values are not finite
  u64 first;
  u64 strides[4];  // of the rows, channels, lines and columns. They wrap when negative
  u32 rows, width, pitch, lines, columns;
};
