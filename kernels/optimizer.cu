// The optimisers (see optimizer.cuh) over all parameters of all models, which lie in one flat
// buffer. One thread takes each parameter.
#include "optimizer.cuh"

// SGD and Adam.
KERNEL(256) update(OptimizerArgs a) {
  const u64 i = thread_in_grid_of_256();
  if (i >= a.count) return;
  a.parameters[i] = a.optimizer.apply(a.rate(), i, a.parameters[i], a.gradients[i]);
}

// SGD with momentum. The fused sweeps lack it, so it stays out of their `apply`.
KERNEL(256) momentum(OptimizerArgs a) {
  const u64 i = thread_in_grid_of_256();
  if (i >= a.count) return;
  const float w = a.parameters[i], g = fmaf(a.optimizer.decay, w, a.gradients[i]);
  const float velocity = fmaf(0.9f, a.optimizer.first[i], g);
  a.optimizer.first[i] = velocity;
  a.parameters[i] = fmaf(-a.rate().step, velocity, w);
}
