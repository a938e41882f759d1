// The methods' losses, for the autograd's loss kernel and for the fused sweep.
// With two classes g is the cloud's answer, 0 or 1, and y = 2g - 1.
// sp is softplus, and CE(z) = sp(-y z).
//
//   kind        logits    knob     loss of a row
//   ONE_SIDED   z         (a, b)   a g sp(-z) + b (1 - g) sp(z)
//   GATED       f, u               (1 - q) (CE(f) + sp(u)) + q sp(-u), with q as side data
//   SUM_RELAX   h, r      c        max(1 + (r - y h) / 2, c (1 - r / (1 - 2c)), 0)
//   SELECTIVE   f, t, a   c        (s CE(f) / phi + 32 max(0, c - phi)^2 + CE(a)) / 2,
//                                  where s = sigmoid(t), and phi is the batch's mean of s
//   ONE_CLASS   z         (xi, k)  sp(-t) if the answer is class k, and else xi sp(t),
//                                  where t = z; but t = -z for class 0, as from above
//   BOUNDED     z         (xi, k)  the same, with sigmoid(-t) in place of sp(-t)
#pragma once
#include "common.cuh"

enum LossKind : u32 { ONE_SIDED, GATED, SUM_RELAX, SELECTIVE, ONE_CLASS, BOUNDED };

DEVICE u32 heads_of(u32 kind) {
  return kind == SELECTIVE ? 3 : kind == GATED || kind == SUM_RELAX ? 2 : 1;
}

struct Knob {
  float a, b;
};

struct Example {
  float z[3];
  float answer, side;
};

// Both stay finite for any finite z.
DEVICE float softplus(float z) { return fmaxf(z, 0.0f) + log1pf(expf(-fabsf(z))); }
DEVICE float sigmoid(float z) {
  const float e = expf(-fabsf(z));
  return (z >= 0.0f ? 1.0f : e) / (1.0f + e);
}

struct Coverage {
  float phi, risk;  // mean(s), and mean(s CE(f)) / phi
};

// The losses of one logit.
DEVICE float one_sided_loss(u32 kind, Knob knob, float z, float answer, float& slope) {
  const bool by_class = kind != ONE_SIDED, mine = answer == (by_class ? knob.b : 1.0f);
  const float y = mine != (by_class && knob.b == 0.0f) ? 1.0f : -1.0f;
  const float weight = by_class ? (mine ? 1.0f : knob.a) : (mine ? knob.a : knob.b);
  const float s = sigmoid(-y * z);
  const bool bounded = kind == BOUNDED && mine;
  slope = weight * -y * (bounded ? s * (1.0f - s) : s);
  return weight * (bounded ? s : softplus(-y * z));
}

// The loss of one row. slope gets the derivatives of the batch's summed loss.
DEVICE float row_loss(u32 kind, Knob knob, const Example& e, Coverage batch, float (&slope)[3]) {
  const float y = 2.0f * e.answer - 1.0f;
  slope[1] = slope[2] = 0.0f;
  if (heads_of(kind) == 1) return one_sided_loss(kind, knob, e.z[0], e.answer, slope[0]);
  if (kind == SUM_RELAX) {
    const float c = knob.a, steepness = c / (1.0f - 2.0f * c);
    const float predict = 1.0f + 0.5f * (e.z[1] - y * e.z[0]), reject = c - steepness * e.z[1];
    if (reject > predict && reject > 0.0f) {
      slope[0] = 0.0f;
      slope[1] = -steepness;
      return reject;
    }
    slope[0] = predict > 0.0f ? -0.5f * y : 0.0f;
    slope[1] = predict > 0.0f ? 0.5f : 0.0f;
    return predict < 0.0f ? 0.0f : predict;
  }
  const float entropy = softplus(-y * e.z[0]), entropy_slope = -y * sigmoid(-y * e.z[0]);
  const float s = sigmoid(e.z[1]);
  if (kind == GATED) {
    const float q = e.side;
    slope[0] = (1.0f - q) * entropy_slope;
    slope[1] = s - q;
    return (1.0f - q) * (entropy + softplus(e.z[1])) + q * softplus(-e.z[1]);
  }
  const float shortfall = fmaxf(knob.a - batch.phi, 0.0f), share = s / batch.phi;
  slope[0] = 0.5f * share * entropy_slope;
  slope[1] = 0.5f * sigmoid(-e.z[1]) * (share * (entropy - batch.risk) - 64.0f * s * shortfall);
  slope[2] = -0.5f * y * sigmoid(-y * e.z[2]);
  return 0.5f * (share * entropy + 32.0f * shortfall * shortfall + softplus(-y * e.z[2]));
}

// The batch means that a loss needs, by one warp. load(r) gives row r's Example.
template <class Load>
DEVICE Coverage batch_means(u32 kind, u32 rows, Load load) {
  if (kind != SELECTIVE) return {1.0f, 0.0f};
  float covered = 0.0f, risk = 0.0f;
  for (u32 r = threadIdx.x % WARP; r < rows; r += WARP) {
    const Example e = load(r);
    const float s = sigmoid(e.z[1]);
    covered += s;
    risk += s * softplus((1.0f - 2.0f * e.answer) * e.z[0]);
  }
  const float phi = fmaxf(warp_sum(covered) / rows, 1e-30f);
  return {phi, warp_sum(risk) / rows / phi};
}

// One model's batch, by a team of whole warps: the block, unless told otherwise. store(r, slope)
// takes the derivatives of the mean loss. Returns this thread's part of the summed loss.
//
// Member t takes rows t, t + team, ... Each warp that has rows works out the batch means for
// itself, in the same order. That is cheaper than a barrier, but store must not overwrite what
// load reads.
template <class Load, class Store>
DEVICE float batch_loss(u32 kind, Knob knob, u32 rows, Load load, Store store,
                        u32 member = threadIdx.x, u32 team = blockDim.x) {
  if (member / WARP * WARP >= rows) return 0.0f;
  const Coverage batch = batch_means(kind, rows, load);
  const float per_row = 1.0f / rows;
  float total = 0.0f;
  for (u32 r = member; r < rows; r += team) {
    float slope[3];
    total += row_loss(kind, knob, load(r), batch, slope);
    store(r, make_float4(slope[0] * per_row, slope[1] * per_row, slope[2] * per_row, 0.0f));
  }
  return total;
}
