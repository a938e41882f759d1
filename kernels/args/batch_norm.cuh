// The arguments of `batch-norm-*`.
#pragma once
#include "shortcut.cuh"

struct Planes {
  const float* x;
  float* moments;  // [model][channel][mean, variance] of the batch; null in inference
  float* partial;  // [plane][2]
  u32 tiles, channels, width, pixels;
  u32 rows, unused;  // the real rows

  DEVICE u32 channel() const { return blockIdx.x % channels; }
  DEVICE u32 tile() const { return blockIdx.x / channels % tiles; }
  // Counts the channels of all models.
  DEVICE u32 line() const { return blockIdx.x / channels / tiles * channels + channel(); }
  DEVICE u32 length() const { return pixels * TILE; }
  DEVICE u64 start() const { return u64(blockIdx.x) * length(); }
  DEVICE u32 rows_of(u32 t) const { return min(rows - t * TILE, TILE); }
  DEVICE float count() const { return float(rows) * float(pixels); }
  // The sums of this block's channel in tile t.
  DEVICE float* sums_of(u32 t) const {
    return partial + 2 * (u64(blockIdx.x) - tile() * channels + t * channels);
  }
  // One thread for each channel writes what belongs to the whole of it.
  DEVICE bool leads() const { return tile() == 0 && threadIdx.x == 0; }

  // Zeroes the padding rows among this thread's four, which are the same at every pixel.
  DEVICE float4 real(float4 v) const {
    const u32 row = threadIdx.x * 4 % TILE, end = rows_of(tile());
    return make_float4(row < end ? v.x : 0.0f, row + 1 < end ? v.y : 0.0f,
                       row + 2 < end ? v.z : 0.0f, row + 3 < end ? v.w : 0.0f);
  }
  DEVICE float4 centred(u32 at, float mean) const {
    const float4 v = load4(x + start() + at);
    return make_float4(v.x - mean, v.y - mean, v.z - mean, v.w - mean);
  }
};

struct BatchNormArgs {
  Planes planes;
  Epilogue epilogue;
  const float *scales, *shifts;
  float* running;  // like the moments
  float* y;
};

struct BatchNormGradientArgs {
  Planes planes;
  MaskedGrad grads;
  const float* scales;
  float *dscales, *dshifts, *dx;
};
