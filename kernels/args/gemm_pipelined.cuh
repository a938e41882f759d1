// The arguments of the `pipelined` variants of the GEMMs.
#pragma once
#include "gemm.cuh"

// One operand to round.
struct Source {
  const float* from;
  u64 chunks;
  // Weights have lines of this many chunks; activations have 0. Element k of a model's line m is at
  // m * m_stride + k / area * k_stride + k % area.
  u32 line_chunks, lines, length;
  u32 model_stride, m_stride, k_stride;
  Divisor area;
  u32 is_gradient;
};

struct RoundArgs {
  Source a, b;
  uint4* copies;  // a chunk of ones, then A, then B
};

template <class Base>
struct WithCopies : Base {
  const u8 *ones, *left, *right;
  u32 line_bytes;  // of the weights' copy
};
