// The narrow LeNet's shapes, and its two convolutions on data in shared memory.
//
//   image 3x32x32 -> 5x5 conv, ReLU, 2x2 pool: 3x14x14 -> the same again: 3x5x5
//                 -> linear, ReLU: 15 -> linear: two outputs for each of up to three heads
//
// In shared memory a net's parameters go layer by layer and unit by unit: the weights, and then the
// bias.
#pragma once
#include "args/narrow_sweep.cuh"
#include "loss.cuh"
#include "optimizer.cuh"

struct alignas(8) Two {
  float x, y;
};

// The four outputs of one pooling square, for each of FILTERS filters, from planes of `plane`
// floats in lines of `pitch`. The square's windows overlap, so 108 inputs serve 300 products of
// each filter. weights(tap, w) fetches one tap of all filters.
template <u32 FILTERS, class Weights>
DEVICE void convolve(const float* corner, u32 plane, u32 pitch, Weights weights,
                     float (&sums)[FILTERS][4]) {
#pragma unroll 1
  for (u32 c = 0; c < 3; ++c) {
    float lines[2][6];
#pragma unroll
    for (u32 u = 0; u < 6; ++u) {
#pragma unroll
      for (u32 v = 0; v < 6; v += 2) {
        const Two two = *reinterpret_cast<const Two*>(corner + c * plane + u * pitch + v);
        lines[u % 2][v] = two.x, lines[u % 2][v + 1] = two.y;
      }
      if (u == 0) continue;
#pragma unroll
      for (u32 v = 0; v < 5; ++v) {
        float w[FILTERS];
        weights(25 * c + 5 * (u - 1) + v, w);
#pragma unroll
        for (u32 k = 0; k < 4 * FILTERS; ++k) {
          const float x = lines[(u - 1 + k / 2 % 2) % 2][v + k % 2];
          sums[k / 4][k % 4] = fmaf(w[k / 4], x, sums[k / 4][k % 4]);
        }
      }
    }
  }
}

// One net's pooled outputs for one row, and which pixel of its square each is.
template <u32 COUNT>
struct Pooled {
  float value[COUNT];
  u8 winner[(COUNT + 7) / 8 * 8];

  // ReLU of the first largest of scale * square + bias. NaN stays NaN.
  DEVICE void set(u32 at, const float (&square)[4], float scale, float bias) {
    float best = fmaf(square[0], scale, bias);
    u32 which = 0;
#pragma unroll
    for (u32 k = 1; k < 4; ++k) {
      const float pixel = fmaf(square[k], scale, bias);
      if (pixel > best) best = pixel, which = k;
    }
    value[at] = best < 0.0f ? 0.0f : best;
    winner[at] = which;
  }
};

// One filter's gradient, held by one warp: lane 5u + v has the tap (u, v) of each channel.
struct FilterGradient {
  float taps[3] = {}, bias = 0.0f;

  // Pooling and ReLU leave at most one pixel of a square with a grad, so this is a quarter of the
  // plain sum or less. The whole warp takes the same branch. input(c, y, x) reads the layer's
  // input.
  template <u32 CELLS, class Input>
  DEVICE void add(u32 thread, const float* grads, const u8* winners, Input input) {
    const u32 tap = min(thread % WARP, 24u), u = tap / 5, v = tap % 5;
#pragma unroll 1
    for (u32 y = 0; y < CELLS; ++y) {
#pragma unroll 7
      for (u32 x = 0; x < CELLS; ++x) {
        const float grad = grads[y * CELLS + x];
        if (grad == 0.0f) continue;
        const u32 winner = winners[y * CELLS + x];
        bias += grad;
#pragma unroll
        for (u32 c = 0; c < 3; ++c) {
          taps[c] = fmaf(grad, input(c, 2 * y + winner / 2 + u, 2 * x + winner % 2 + v), taps[c]);
        }
      }
    }
  }

  // For a layer that saw input * scale + shift.
  DEVICE void store(float* unit, float scale, float shift) const {
    const u32 lane = threadIdx.x % WARP;
    if (lane == 25) unit[TAPS] = bias;
    if (lane >= 25) return;
#pragma unroll
    for (u32 c = 0; c < 3; ++c) unit[25 * c + lane] = fmaf(taps[c], scale, bias * shift);
  }
};

// The grads of the second convolution's three inputs at (y, x). Up to nine squares of each filter
// have a window over that pixel, and it counts for those whose winner's window it is.
DEVICE void second_input_gradient(const float* filters, const float* grads, const u8* winners,
                                  u32 y, u32 x, float (&sums)[3]) {
  for (u32 f = 0; f < 3; ++f) {
#pragma unroll
    for (u32 k = 0; k < 9; ++k) {
      const u32 down = y / 2 - k / 3, across = x / 2 - k % 3;
      if (down >= 5 || across >= 5) continue;
      const u32 cell = 25 * f + 5 * down + across, winner = winners[cell];
      const u32 u = y - 2 * down - winner / 2, v = x - 2 * across - winner % 2;
      if (u >= 5 || v >= 5) continue;
#pragma unroll
      for (u32 c = 0; c < 3; ++c) {
        sums[c] = fmaf(grads[cell], filters[f * UNIT + 25 * c + 5 * u + v], sums[c]);
      }
    }
  }
}
