// The fused linear sweep: many steps of forward, loss, backward and update in one launch.
// For each batch, and each of a model's one to three heads h:
//
//   z[r][h] = scale * sum over c of w[h][c] * x[r][c] + b[h]
//   dz      = the derivative of the batch's mean loss (loss.cuh)
//   w[h][c] = update(w[h][c], scale * sum over r of dz[r][h] * x[r][c]), and b likewise
//
// Blocks never meet, so models of different methods share a launch. The steps depend on each
// other: what counts is one step's latency, not its FLOPs.
#pragma once
#include "args/linear_sweep.cuh"
#include "loss.cuh"
#include "optimizer.cuh"

constexpr u32 THREADS = 512, WARPS = THREADS / WARP;

DEVICE float head_of(float4 v, u32 head) { return head == 0 ? v.x : head == 1 ? v.y : v.z; }

// The N inputs in one word, or their weights.
template <u32 N>
struct alignas(4 * N) Pack {
  float v[N];
};

template <u32 N>
DEVICE Pack<N> unpack(u32 word) {
  Pack<N> x;
  if constexpr (N == 1) {
    x.v[0] = __uint_as_float(word);
  } else {
    // A byte placed in the mantissa of 2^23 needs no I2F, which runs at a quarter of the FMA rate
    // or less.
#pragma unroll
    for (u32 i = 0; i < N; ++i) {
      x.v[i] = __uint_as_float(__byte_perm(word, 0x4b000000u, 0x7440 + i)) - 8388608.0f;
    }
  }
  return x;
}
