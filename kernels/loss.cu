// The autograd's losses. In the plain kernels one thread block takes one model's batch, and one
// thread one row at a time. Each kernel adds the batch's summed loss to totals[model], and writes
// the derivative of the mean loss to dlogits, with zeros in padding rows.
#include "loss.cuh"

constexpr u32 THREADS = 128;

DEVICE void add_total(const LossArgs& a, float total) {
  const u32 padding = a.batch.rows + threadIdx.x;
  if (padding < a.batch.tiles() * TILE) {
    float* at = a.dlogits + a.batch.locate(blockIdx.x, padding, a.heads);
    for (u32 head = 0; head < a.heads; ++head) at[head * TILE] = 0.0f;
  }
  total = block_sum<THREADS>(total);
  if (threadIdx.x == 0) a.totals[blockIdx.x] += total;
}

// The softmax's loss, over any number of classes. Left to itself, ptxas spills here to
// make room for more blocks than a sweep has.
KERNEL(THREADS, 1) cross_entropy(LossArgs a) {
  float total = 0.0f;
  for (u32 r = threadIdx.x; r < a.batch.rows; r += blockDim.x) {
    const u64 at = a.batch.locate(blockIdx.x, r, a.heads);
    const float* z = a.logits + at;
    float top = z[0], sum = 0.0f;
    for (u32 c = 1; c < a.heads; ++c) top = fmaxf(top, z[c * TILE]);
    for (u32 c = 0; c < a.heads; ++c) sum += expf(z[c * TILE] - top);
    const Sample& sample = a.batch.of_model(blockIdx.x, a.models)[r];
    const u32 answer = sample.answer;
    const SoftmaxRow row = softmax_row(a.knobs[blockIdx.x], top - z[answer * TILE], sum);
    for (u32 c = 0; c < a.heads; ++c) {
      const float p = expf(z[c * TILE] - top) / sum;
      a.dlogits[at + c * TILE] = (p - (c == answer ? 1.0f : 0.0f)) * row.weight / a.batch.rows;
    }
    total += row.loss;
    if (!a.side) continue;
    const float* q = a.side + u64(sample.position) * a.heads;
#pragma unroll 1
    for (u32 c = 0; c < a.heads; ++c) {
      a.dlogits[at + c * TILE] += ((c == answer ? 1.0f : 0.0f) - q[c]) / a.batch.rows;
      total += q[c] * (z[answer * TILE] - z[c * TILE]);
    }
  }
  add_total(a, total);
}

// One model's rows of the batch.
struct ModelRows {
  const LossArgs& a;
  const u32 model;
  const Sample* const samples = a.batch.of_model(model, a.models);

  // Row r, given its logits.
  DEVICE Example example(u32 r, float z0, float z1, float z2) const {
    const float side = a.side ? a.side[u64(model) * a.batch.total + samples[r].position] : 0.0f;
    return {{z0, z1, z2}, float(samples[r].answer), side};
  }

  DEVICE Example operator()(u32 r) const {
    const float* z = a.logits + a.batch.locate(model, r, a.heads);
    return example(r, z[0], a.heads > 1 ? z[TILE] : 0.0f, a.heads > 2 ? z[2 * TILE] : 0.0f);
  }
};

// Any loss of loss.cuh, with a thread block for each model.
KERNEL(THREADS) method_loss_plain(LossArgs a) {
  const u32 model = blockIdx.x;
  const auto load = [&](u32 r) { return ModelRows{a, model}(r); };
  const auto store = [&](u32 r, float4 grad) {
    float* dz = a.dlogits + a.batch.locate(model, r, a.heads);
    dz[0] = grad.x;
    if (a.heads > 1) dz[TILE] = grad.y;
    if (a.heads > 2) dz[2 * TILE] = grad.z;
  };
  add_total(a, batch_loss(Loss<>{a.kind}, a.knobs[model], a.batch.rows, load, store));
}

// The same, with no barrier and no shared memory. A warp takes a model, and a lane four rows at a
// time, whose logits and grads are one float4 for each head.
KERNEL(THREADS) method_loss_vector(LossArgs a) {
  const u32 model = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
  const u32 lane = threadIdx.x % WARP, rows = a.batch.rows;
  if (model >= a.models) return;
  const ModelRows own{a, model};
  const BatchMeans batch = batch_means(Loss<>{a.kind}, rows, own);
  const Knob knob = a.knobs[model];
  const float per_row = 1.0f / rows;
  float total = 0.0f;
  for (u32 first = 4 * lane; first < a.batch.tiles() * TILE; first += 4 * WARP) {
    const u64 at = a.batch.locate(model, first, a.heads);
    float z[3][4], grads[4][3] = {};
#pragma unroll
    for (u32 h = 0; h < 3; ++h) {
      const float4 four = h < a.heads ? load4(a.logits + at + h * TILE) : make_float4(0, 0, 0, 0);
      z[h][0] = four.x, z[h][1] = four.y, z[h][2] = four.z, z[h][3] = four.w;
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      if (first + i >= rows) continue;
      const Example e = own.example(first + i, z[0][i], z[1][i], z[2][i]);
      total += row_loss(Loss<>{a.kind}, knob, e, batch, grads[i]);
    }
#pragma unroll
    for (u32 h = 0; h < 3; ++h) {
      const float4 four = make_float4(grads[0][h], grads[1][h], grads[2][h], grads[3][h]);
      if (h < a.heads) store4(a.dlogits + at + h * TILE, scaled(four, per_row));
    }
  }
  total = warp_sum(total);
  if (lane == 0) a.totals[model] += total;
}
