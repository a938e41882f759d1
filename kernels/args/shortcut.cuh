// The residual shortcut, and the ReLU that ends a layer with it:
//
//   y[c][i][j] = max(0, z[c][i][j] + x[c - skipped][stride * i][stride * j])
//
// The kernel that makes z applies this before it stores. NaN passes through.
#pragma once
#include "common.cuh"

DEVICE float4 plus(float4 a, float4 b) {
  return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

struct Shortcut {
  u32 channels, height, width;  // of x
  u32 stride, skipped;
};

struct Epilogue {
  const float* x;  // null for no shortcut
  Shortcut shortcut;
  u32 relu;

  // The rows of x that are added to a pixel of y, or null. `tile` counts the tiles of all models.
  DEVICE const float* source(u64 tile, u32 channel, u32 i, u32 j) const {
    const Shortcut& s = shortcut;
    channel -= s.skipped;  // this wraps when negative
    if (!x || channel >= s.channels) return nullptr;
    return x + ((tile * s.channels + channel) * s.height * s.width + (i * s.width + j) * s.stride) *
                   TILE;
  }
  DEVICE float activated(float z) const { return relu && z < 0.0f ? 0.0f : z; }

  DEVICE float apply(float z, const float* source, u32 row) const {
    return activated(source ? z + source[row] : z);
  }
  DEVICE float4 apply(float4 z, const float* source, u32 row) const {
    if (source) z = plus(z, load4(source + row));
    return make_float4(activated(z.x), activated(z.y), activated(z.z), activated(z.w));
  }
};

// The gradient of a tensor that may have come out of a ReLU.
struct MaskedGrad {
  const float *dy, *y;  // y is null for no ReLU

  DEVICE float4 passing(u64 at) const {
    const float4 g = load4(dy + at);
    if (!y) return g;
    const float4 out = load4(y + at);
    return make_float4(out.x > 0.0f ? g.x : 0.0f, out.y > 0.0f ? g.y : 0.0f,
                       out.z > 0.0f ? g.z : 0.0f, out.w > 0.0f ? g.w : 0.0f);
  }
};

struct ShortcutArgs {
  MaskedGrad grads;
  const float* other;  // null for zero
  float* dx;
  u64 planes;  // of dx
  Shortcut shortcut;
  u32 out_channels;
};
