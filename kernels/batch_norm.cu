// Batch norm. For each model and channel, over the n pixels of the batch's real rows:
//
//   h = (x - mean) / sqrt(variance + 1e-5)     y = epilogue(scale * h + shift)
//   dshift = sum of g                          dscale = sum of g h
//   dx = scale (g - dshift / n - h dscale / n) / sqrt(variance + 1e-5)
//
// where g is the gradient that passes the epilogue's ReLU. A thread block takes one plane,
// [pixel][TILE] of one (model, tile, channel), and a thread four rows at a time. Each pass is two
// launches. The first leaves two sums for each plane. In the second every thread adds up its
// channel's sums, in the order of the tiles, so that all get the same bits.
#include "args/batch_norm.cuh"
#include "shortcut.cuh"

constexpr float EPSILON = 1e-5f, MOMENTUM = 0.1f;

#define FOR_EACH_FOUR(at, planes) \
  for (u32 at = 4 * threadIdx.x; at < planes.length(); at += 4 * blockDim.x)

DEVICE float total(float4 v) { return (v.x + v.y) + (v.z + v.w); }
DEVICE float dot(float4 a, float4 b) {
  return fmaf(a.x, b.x, a.y * b.y) + fmaf(a.z, b.z, a.w * b.w);
}
DEVICE float4 scale_shift(float4 v, float gain, float shift) {
  return make_float4(fmaf(v.x, gain, shift), fmaf(v.y, gain, shift), fmaf(v.z, gain, shift),
                     fmaf(v.w, gain, shift));
}

// A plane's mean, and its sum of squares about that mean, which does not cancel.
KERNEL(512) norm_moments_vector(Planes p) {
  float sum = 0.0f, squares = 0.0f;
  FOR_EACH_FOUR(at, p) sum += total(p.real(p.centred(at, 0.0f)));
  const float mean = block_sum(sum) / float(p.rows_of(p.tile()) * p.pixels);
  FOR_EACH_FOUR(at, p) {
    const float4 d = p.real(p.centred(at, mean));
    squares += dot(d, d);
  }
  squares = block_sum(squares);
  if (threadIdx.x > 0) return;
  p.sums_of(p.tile())[0] = mean;
  p.sums_of(p.tile())[1] = squares;
}

// Writes y. In training it first joins the planes' moments, and moves the running ones.
KERNEL(512) norm_forward_vector(BatchNormArgs a) {
  const Planes& p = a.planes;
  float* running = a.running + 2 * p.line();
  float mean = 0.0f, variance = 0.0f;
  if (p.moments) {
    for (u32 t = 0; t < p.tiles; ++t) mean = fmaf(p.sums_of(t)[0], float(p.rows_of(t)), mean);
    mean /= float(p.rows);
    for (u32 t = 0; t < p.tiles; ++t) {
      const float gap = p.sums_of(t)[0] - mean;
      variance += fmaf(gap * gap, float(p.rows_of(t) * p.pixels), p.sums_of(t)[1]);
    }
    const float unbiased = variance / fmaxf(p.count() - 1.0f, 1.0f);
    variance /= p.count();
    if (p.leads()) {
      p.moments[2 * p.line()] = mean;
      p.moments[2 * p.line() + 1] = variance;
      running[0] = fmaf(MOMENTUM, mean - running[0], running[0]);
      running[1] = fmaf(MOMENTUM, unbiased - running[1], running[1]);
    }
  } else {
    mean = running[0];
    variance = running[1];
  }
  const float gain = a.scales[p.line()] / sqrtf(variance + EPSILON), shift = a.shifts[p.line()];
  FOR_EACH_FOUR(at, p) {
    const float* source = a.epilogue.source(blockIdx.x / p.channels, p.channel(),
                                            at / TILE / p.width, at / TILE % p.width);
    const float4 z = scale_shift(p.centred(at, mean), gain, shift);
    store4(a.y + p.start() + at, a.epilogue.apply(z, source, at % TILE));
  }
}

// A plane's sums of g, and of g (x - mean).
KERNEL(512) norm_sums_vector(BatchNormGradientArgs a) {
  const Planes& p = a.planes;
  const float mean = p.moments[2 * p.line()];
  float sum = 0.0f, product = 0.0f;
  FOR_EACH_FOUR(at, p) {
    const float4 g = p.real(a.grads.passing(p.start() + at));
    sum += total(g);
    product += dot(g, p.real(p.centred(at, mean)));
  }
  sum = block_sum(sum);
  product = block_sum(product);
  if (threadIdx.x > 0) return;
  p.sums_of(p.tile())[0] = sum;
  p.sums_of(p.tile())[1] = product;
}

// Joins the planes' sums into dscale and dshift, and writes dx.
KERNEL(512) norm_backward_vector(BatchNormGradientArgs a) {
  const Planes& p = a.planes;
  const float mean = p.moments[2 * p.line()];
  const float inverse = 1.0f / sqrtf(p.moments[2 * p.line() + 1] + EPSILON);
  float dshift = 0.0f, dscale = 0.0f;
  for (u32 t = 0; t < p.tiles; ++t) {
    dshift += p.sums_of(t)[0];
    dscale = fmaf(p.sums_of(t)[1], inverse, dscale);
  }
  if (p.leads()) {
    a.dscales[p.line()] = dscale;
    a.dshifts[p.line()] = dshift;
  }
  const float gain = a.scales[p.line()] * inverse;
  const float level = dshift / p.count(), tilt = dscale * inverse / p.count();
  FOR_EACH_FOUR(at, p) {
    const float4 unfitted = scale_shift(p.centred(at, mean), -tilt, -level);
    const float4 grad = scaled(plus(a.grads.passing(p.start() + at), unfitted), gain);
    store4(a.dx + p.start() + at, p.real(grad));
  }
}
