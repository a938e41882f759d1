// SGD and Adam (see update.cuh) over all parameters of all models, which lie in one flat buffer.
// One thread for each parameter.
#include "update.cuh"

struct UpdateArgs {
  Optimiser optimiser;
  float* parameters;
  const float* gradients;
  const Rate* rates;  // [step of the epoch]
  const u32* step;
  u64 count;
};

KERNEL(256) update(UpdateArgs a) {
  const u64 i = thread_in_grid();
  if (i >= a.count) return;
  a.parameters[i] = a.optimiser.apply(a.rates[*a.step], i, a.parameters[i], a.gradients[i]);
}
