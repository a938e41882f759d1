// SGD with momentum, over one flat buffer of parameters. One thread for each.
//
//   velocity = 0.9 velocity + gradient + decay * w;   w -= step * velocity
#include "update.cuh"

struct MomentumArgs {
  Optimiser optimiser;  // `first` is the velocity
  float* parameters;
  const float* gradients;
  const Rate* rates;  // [step of the epoch]
  const u32* step;
  u64 count;
};

KERNEL(256) momentum(MomentumArgs a) {
  const u64 i = thread_in_grid();
  if (i >= a.count) return;
  const float w = a.parameters[i], g = fmaf(a.optimiser.decay, w, a.gradients[i]);
  const float velocity = fmaf(0.9f, a.optimiser.first[i], g);
  a.optimiser.first[i] = velocity;
  a.parameters[i] = fmaf(-a.rates[*a.step].step, velocity, w);
}
