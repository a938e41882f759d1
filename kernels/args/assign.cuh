// The arguments of `assign` and `assign-lp`.
#pragma once
#include "common.cuh"

struct AssignArgs {
  const float* scores;   // [model][2][rows]
  const Sample* listed;  // [group][rows]
  const float* budgets;  // [model]
  float* gaps;           // [model][rows], scratch
  float* q;              // [model][rows], replaced
  float* change;         // [model]: the mean of |new q - old q|
  u32 per_group, rows;
};
