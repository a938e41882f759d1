// The autograd's losses. One block takes one model's batch, and one thread one row at a time.
// Each kernel adds the batch's summed loss to totals[model], and writes the derivative of the mean
// loss to dlogits, with zeros in padding rows.
#include "loss.cuh"

struct LossArgs {
  Batch batch;
  const float* logits;  // [model][tile][head][TILE]
  const Knob* knobs;    // [model]
  const float* side;    // [model][total], for GATED
  float *dlogits, *totals;
  u32 models, heads, kind, unused;
};

DEVICE void finish(const LossArgs& a, float total) {
  const u32 padding = a.batch.rows + threadIdx.x;
  if (padding < a.batch.tiles() * TILE) {
    float* at = a.dlogits + a.batch.locate(blockIdx.x, padding, a.heads);
    for (u32 head = 0; head < a.heads; ++head) at[head * TILE] = 0.0f;
  }
  total = block_sum(total);
  if (threadIdx.x == 0) a.totals[blockIdx.x] += total;
}

// log(sum of exp z) - z[answer], over any number of classes.
KERNEL(128) cross_entropy(LossArgs a) {
  const Draw* draws = a.batch.of_model(blockIdx.x, a.models);
  float total = 0.0f;
  for (u32 r = threadIdx.x; r < a.batch.rows; r += blockDim.x) {
    const u64 at = a.batch.locate(blockIdx.x, r, a.heads);
    const float* z = a.logits + at;
    float top = z[0], sum = 0.0f;
    for (u32 c = 1; c < a.heads; ++c) top = fmaxf(top, z[c * TILE]);
    for (u32 c = 0; c < a.heads; ++c) sum += expf(z[c * TILE] - top);
    const u32 answer = draws[r].answer;
    for (u32 c = 0; c < a.heads; ++c) {
      const float p = expf(z[c * TILE] - top) / sum;
      a.dlogits[at + c * TILE] = (p - (c == answer ? 1.0f : 0.0f)) / a.batch.rows;
    }
    total += logf(sum) + (top - z[answer * TILE]);
  }
  finish(a, total);
}

// Any loss of loss.cuh.
KERNEL(128) method_loss(LossArgs a) {
  const u32 model = blockIdx.x;
  const Draw* draws = a.batch.of_model(model, a.models);
  const auto load = [&](u32 r) {
    const float* z = a.logits + a.batch.locate(model, r, a.heads);
    const float side = a.side ? a.side[u64(model) * a.batch.total + draws[r].position] : 0.0f;
    return Example{{z[0], a.heads > 1 ? z[TILE] : 0.0f, a.heads > 2 ? z[2 * TILE] : 0.0f},
                   float(draws[r].answer),
                   side};
  };
  const auto store = [&](u32 r, float4 slope) {
    float* dz = a.dlogits + a.batch.locate(model, r, a.heads);
    dz[0] = slope.x;
    if (a.heads > 1) dz[TILE] = slope.y;
    if (a.heads > 2) dz[2 * TILE] = slope.z;
  };
  finish(a, batch_loss(a.kind, a.knobs[model], a.batch.rows, load, store));
}
