// Alternating minimisation's assignment step. For each model, with its logits f and u:
//
//   q[i] = sigmoid(CE(f[i]) + u[i] - beta)
//
// CE(f) + u is A - B of the method, since sp(u) - sp(-u) = u. beta is 0 if then mean q <= budget,
// and otherwise found by bisection so that mean q = budget. A budget of 0 gives q = 0.
// The LP form is a fractional knapsack: q is 1 on the rows of largest CE(f) + u > 0, and the rows
// at the edge share what is left of the budget.
// One thread block takes one model; thread t always takes rows t, t + blockDim.x, ...
#include "args/assign.cuh"
#include "loss.cuh"

// This block's model. Its sums are the same in every thread, so all take the same branches to the
// barriers.
struct Assignment {
  const AssignArgs& a;
  float* gaps;
  float budget;

  DEVICE explicit Assignment(const AssignArgs& args)
      : a(args), gaps(a.gaps + u64(blockIdx.x) * a.rows), budget(a.budgets[blockIdx.x]) {
    const u64 model = blockIdx.x;
    const float *f = a.scores + model * 2 * a.rows, *u = f + a.rows;
    const Sample* samples = a.listed + model / a.per_group * a.rows;
    for (u32 i = threadIdx.x; i < a.rows; i += blockDim.x) {
      gaps[i] = softplus(samples[i].answer ? -f[i] : f[i]) + u[i];
    }
  }

  template <class Term>
  DEVICE float sum(Term term) const {
    float total = 0.0f;
    for (u32 i = threadIdx.x; i < a.rows; i += blockDim.x) total += term(gaps[i]);
    return block_sum(total);
  }

  template <class Rule>
  DEVICE void replace(Rule rule) const {
    float* q = a.q + u64(blockIdx.x) * a.rows;
    float moved = 0.0f;
    for (u32 i = threadIdx.x; i < a.rows; i += blockDim.x) {
      const float next = budget > 0.0f ? rule(gaps[i]) : 0.0f;
      moved += fabsf(next - q[i]);
      q[i] = next;
    }
    moved = block_sum(moved);
    if (threadIdx.x == 0) a.change[blockIdx.x] = moved / a.rows;
  }
};

// The soft form. It doubles beta until the budget holds, and then bisects.
KERNEL(512) assign(AssignArgs a) {
  const Assignment model(a);
  const auto over_budget = [&](float beta) {
    return model.sum([=](float gap) { return sigmoid(gap - beta); }) / a.rows > model.budget;
  };
  float low = 0.0f, high = 0.0f;
  if (model.budget > 0.0f && over_budget(0.0f)) {
    for (high = 1.0f; high < 1e30f && over_budget(high); high *= 2.0f) low = high;
    for (u32 halving = 0; halving < 24; ++halving) {
      const float middle = 0.5f * (low + high);
      (over_budget(middle) ? low : high) = middle;
    }
  }
  model.replace([=](float gap) { return sigmoid(gap - high); });
}

// Finds the least edge with few enough rows above it, by bisection on its bits, which are ordered
// as positive floats are. A count in f32 is exact up to 2^24 rows.
KERNEL(512) assign_lp(AssignArgs a) {
  const Assignment model(a);
  const double allowed = double(model.budget) * a.rows;
  const auto above = [&](float edge) {
    return model.sum([=](float gap) { return float(gap > edge); });
  };
  u32 low = 0, high = 0x7f800000u;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (above(__uint_as_float(middle)) > allowed) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const float edge = __uint_as_float(high), left = float(allowed - above(edge));
  const float tied = model.sum([=](float gap) { return float(gap == edge); });
  const float share = edge > 0.0f ? left / tied : 0.0f;
  model.replace([=](float gap) { return gap == edge ? share : float(gap > edge); });
}
