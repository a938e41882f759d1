// Alternating minimisation's assignment step. For each model, with its logits f and u:
//
//   q[i] = sigmoid(CE(f[i]) + u[i] - beta)
//
// CE(f) + u is A - B of the method, since sp(u) - sp(-u) = u. beta is 0 if then mean q <= budget,
// and otherwise found by bisection so that mean q = budget. A budget of 0 gives q = 0.
// One block takes one model; thread t always takes rows t, t + blockDim.x, ...
#include "loss.cuh"

struct AssignArgs {
  const float* scores;   // [model][2][rows]
  const Draw* listed;    // [group][rows]
  const float* budgets;  // [model]
  float* gaps;           // [model][rows], scratch
  float* q;              // [model][rows], replaced
  float* change;         // [model]: the mean of |new q - old q|
  u32 per_group, rows;
};

KERNEL(512) assign(AssignArgs a) {
  const u64 model = blockIdx.x;
  const float *f = a.scores + model * 2 * a.rows, *u = f + a.rows;
  const Draw* draws = a.listed + model / a.per_group * a.rows;
  float *gaps = a.gaps + model * a.rows, *q = a.q + model * a.rows;
  const float budget = a.budgets[model];
  for (u32 i = threadIdx.x; i < a.rows; i += blockDim.x) {
    gaps[i] = softplus(draws[i].answer ? -f[i] : f[i]) + u[i];
  }
  // Every thread gets the same answer, so all take the same branches to the barriers.
  const auto over_budget = [&](float beta) {
    float sum = 0.0f;
    for (u32 i = threadIdx.x; i < a.rows; i += blockDim.x) sum += sigmoid(gaps[i] - beta);
    return block_sum(sum) / a.rows > budget;
  };

  float low = 0.0f, high = 0.0f;
  if (budget > 0.0f && over_budget(0.0f)) {
    for (high = 1.0f; high < 1e30f && over_budget(high); high *= 2.0f) low = high;
    for (u32 halving = 0; halving < 24; ++halving) {
      const float middle = 0.5f * (low + high);
      (over_budget(middle) ? low : high) = middle;
    }
  }

  float moved = 0.0f;
  for (u32 i = threadIdx.x; i < a.rows; i += blockDim.x) {
    const float next = budget > 0.0f ? sigmoid(gaps[i] - high) : 0.0f;
    moved += fabsf(next - q[i]);
    q[i] = next;
  }
  moved = block_sum(moved);
  if (threadIdx.x == 0) a.change[model] = moved / a.rows;
}
