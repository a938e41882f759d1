// One optimiser step on one parameter, for the autograd and for the fused sweep.
// With g = gradient + decay * w (an L2 term, not AdamW):
//
//   SGD        w -= step * g
//   momentum   u = 0.9 u + g;  w -= step * u
//   Adam       m += 0.1 (g - m);  v += 0.001 (g^2 - v);  w -= step * m / (spread * sqrt(v) + 1e-8)
#pragma once
#include "common.cuh"

// One step's rate. The host folds Adam's bias corrections into both numbers.
struct Rate {
  float step, spread;
};

// The new weight under Adam, whose moments it updates. `g` includes the L2 term.
DEVICE float adam(Rate rate, float w, float g, float& m, float& v) {
  m = fmaf(0.1f, g - m, m);
  v = fmaf(0.001f, g * g - v, v);
  return w - rate.step * m / fmaf(rate.spread, sqrtf(v), 1e-8f);
}

struct Optimizer {
  // Laid out like the parameters: Adam's two moments, or in `first` momentum's u. Null for SGD.
  float *first, *second;
  float decay;
  u32 last_step;  // of the epoch, for kernels that read the step from memory

  // The new value of the parameter at `index`, under SGD or Adam.
  DEVICE float apply(Rate rate, u64 index, float w, float gradient) const {
    const float g = fmaf(decay, w, gradient);
    if (!first) return fmaf(-rate.step, g, w);
    float m = first[index], v = second[index];
    w = adam(rate, w, g, m, v);
    first[index] = m;
    second[index] = v;
    return w;
  }
};

struct OptimizerArgs {
  Optimizer optimizer;
  float* parameters;
  const float* gradients;
  const Rate* rates;  // [step of the epoch]
  const u32* step;
  u64 count;

  // A step past the epoch's end takes the last rate.
  DEVICE const Rate& rate() const { return rates[min(*step, optimizer.last_step)]; }
};
