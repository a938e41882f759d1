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
#include "args/loss.cuh"
#include "common.cuh"

// In the order of src/ops/loss/table.rs, which gives the kernels these numbers.
enum LossKind : u32 { ONE_SIDED, GATED, SUM_RELAX, SELECTIVE, ONE_CLASS, BOUNDED, LOSS_KINDS };

__host__ __device__ constexpr u32 heads_of(u32 kind) {
  return kind == SELECTIVE ? 3 : kind == GATED || kind == SUM_RELAX ? 2 : 1;
}

// A bit for each loss that has this many heads; or with 0, for every loss.
__host__ __device__ constexpr u32 kinds_with(u32 heads) {
  u32 bits = 0;
  for (u32 kind = 0; kind < LOSS_KINDS; ++kind) bits |= (!heads || heads_of(kind) == heads) << kind;
  return bits;
}

// Both stay finite for any finite z.
DEVICE float softplus(float z) { return fmaxf(z, 0.0f) + log1pf(expf(-fabsf(z))); }
DEVICE float sigmoid(float z) {
  const float e = expf(-fabsf(z));
  return (z >= 0.0f ? 1.0f : e) / (1.0f + e);
}

// How a loss takes its sigmoids.
struct Rounded {
  DEVICE static float sigmoid(float z) { return ::sigmoid(z); }
};

// On the special function units alone, in under half of the cycles. It is off by a few units in the
// last place, and by the rounding of z itself.
struct Approximate {
  DEVICE static float sigmoid(float z) {
    float e, s;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(z * -1.44269504f));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(s) : "f"(1.0f + e));
    return s;
  }
};

// A model's loss. A kernel that is compiled for one number of heads gives it as HEADS, and the
// compiler then leaves out the losses that have another.
template <u32 HEADS = 0, class Sigmoid = Rounded>
struct Loss {
  u32 kind;

  DEVICE static float sigmoid(float z) { return Sigmoid::sigmoid(z); }

  template <LossKind... KINDS>
  DEVICE bool is() const {
    constexpr u32 NAMED = ((1u << KINDS) | ...) & kinds_with(HEADS);
    if constexpr (NAMED == 0 || NAMED == kinds_with(HEADS))
      return NAMED != 0;
    else if constexpr (sizeof...(KINDS) == 1)
      return ((kind == KINDS) && ...);
    else
      return (1u << kind) & NAMED;
  }
};

// Tests for losses by their names, as in IS(loss, GATED) or IS(loss, ONE_CLASS, BOUNDED).
#define IS(loss, ...) (loss).template is<__VA_ARGS__>()

struct Example {
  float z[3];
  float answer, side;
};

// The softmax's loss is -ln p + a (1 - p), where p is the answer's probability. Its gradient is
// that of plain cross entropy, times `weight`. To learn probabilities q in place of the answer, the
// loss gains sum q (z of the answer - z).
struct SoftmaxRow {
  float loss, weight;
};

// `behind` is the top logit less the answer's, and `sum` that of exp(z - top).
DEVICE SoftmaxRow softmax_row(Knob knob, float behind, float sum) {
  const float p = expf(-behind) / sum;
  return {logf(sum) + behind + knob.a * (1.0f - p), fmaf(knob.a, p, 1.0f)};
}

// What a loss may need to know of the whole batch before it can take a row.
struct BatchMeans {
  float phi, risk;  // for SELECTIVE: mean(s), and mean(s CE(f)) / phi
};
constexpr BatchMeans NO_MEANS = {1.0f, 0.0f};

// ONE_SIDED, ONE_CLASS and BOUNDED, which weigh the two sides of one logit.
template <class L = Loss<>>
DEVICE float one_sided_loss(u32 kind, Knob knob, float z, float answer, float& grad) {
  const bool by_class = kind != ONE_SIDED, mine = answer == (by_class ? knob.b : 1.0f);
  const float y = mine != (by_class && knob.b == 0.0f) ? 1.0f : -1.0f;
  const float weight = by_class ? (mine ? 1.0f : knob.a) : (mine ? knob.a : knob.b);
  const float s = L::sigmoid(-y * z);
  const bool bounded = kind == BOUNDED && mine;
  grad = weight * -y * (bounded ? s * (1.0f - s) : s);
  return weight * (bounded ? s : softplus(-y * z));
}

// The loss of one row. grad gets the derivatives of the batch's summed loss.
template <class L>
DEVICE float row_loss(L loss, Knob knob, const Example& e, BatchMeans batch, float (&grad)[3]) {
  const float y = 2.0f * e.answer - 1.0f;
  grad[1] = grad[2] = 0.0f;
  if (IS(loss, ONE_SIDED, ONE_CLASS, BOUNDED)) {
    return one_sided_loss<L>(loss.kind, knob, e.z[0], e.answer, grad[0]);
  }
  if (IS(loss, SUM_RELAX)) {
    const float c = knob.a, steepness = c / (1.0f - 2.0f * c);
    const float predict = 1.0f + 0.5f * (e.z[1] - y * e.z[0]), reject = c - steepness * e.z[1];
    if (reject > predict && reject > 0.0f) {
      grad[0] = 0.0f;
      grad[1] = -steepness;
      return reject;
    }
    grad[0] = predict > 0.0f ? -0.5f * y : 0.0f;
    grad[1] = predict > 0.0f ? 0.5f : 0.0f;
    return predict < 0.0f ? 0.0f : predict;
  }
  const float entropy = softplus(-y * e.z[0]), entropy_grad = -y * L::sigmoid(-y * e.z[0]);
  const float s = L::sigmoid(e.z[1]);
  if (IS(loss, GATED)) {
    const float q = e.side;
    grad[0] = (1.0f - q) * entropy_grad;
    grad[1] = s - q;
    return (1.0f - q) * (entropy + softplus(e.z[1])) + q * softplus(-e.z[1]);
  }
  // SELECTIVE is the last, and so needs no test. The branch of a new loss goes above.
  const float shortfall = fmaxf(knob.a - batch.phi, 0.0f), share = s / batch.phi;
  grad[0] = 0.5f * share * entropy_grad;
  grad[1] = 0.5f * L::sigmoid(-e.z[1]) * (share * (entropy - batch.risk) - 64.0f * s * shortfall);
  grad[2] = -0.5f * y * L::sigmoid(-y * e.z[2]);
  return 0.5f * (share * entropy + 32.0f * shortfall * shortfall + softplus(-y * e.z[2]));
}

template <class L>
DEVICE bool needs_means(L loss) {
  return IS(loss, SELECTIVE);
}

// Adds a row's terms to a lane's sums, from which the means come.
template <class L = Loss<>>
DEVICE void add_mean_terms(const Example& e, float2& sums) {
  const float s = L::sigmoid(e.z[1]);
  sums.x += s;
  sums.y += s * softplus((1.0f - 2.0f * e.answer) * e.z[0]);
}

// The means, from the sums of a warp's lanes.
DEVICE BatchMeans means_of(float2 sums, u32 rows) {
  const float phi = fmaxf(warp_sum(sums.x) / rows, 1e-30f);
  return {phi, warp_sum(sums.y) / rows / phi};
}

// The batch means that a loss needs, by one warp. load(r) gives row r's Example.
template <class L, class Load>
DEVICE BatchMeans batch_means(L loss, u32 rows, Load load) {
  if (!needs_means(loss)) return NO_MEANS;
  float2 sums = {};
  for (u32 r = threadIdx.x % WARP; r < rows; r += WARP) add_mean_terms(load(r), sums);
  return means_of(sums, rows);
}

// One model's batch, by a team of whole warps: the block, unless told otherwise. store(r, grad)
// takes the derivatives of the mean loss. Returns this thread's part of the summed loss.
//
// Member t takes rows t, t + team, ... Each warp that has rows works out the batch means for
// itself, in the same order. That is cheaper than a barrier, but store must not overwrite what
// load reads.
template <class L, class Load, class Store>
DEVICE float batch_loss(L loss, Knob knob, u32 rows, Load load, Store store,
                        u32 member = threadIdx.x, u32 team = blockDim.x) {
  if (member / WARP * WARP >= rows) return 0.0f;
  const BatchMeans batch = batch_means(loss, rows, load);
  const float per_row = 1.0f / rows;
  float total = 0.0f;
  for (u32 r = member; r < rows; r += team) {
    float grad[3];
    total += row_loss(loss, knob, load(r), batch, grad);
    store(r, make_float4(grad[0] * per_row, grad[1] * per_row, grad[2] * per_row, 0.0f));
  }
  return total;
}
