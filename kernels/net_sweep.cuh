// What the kernels of the MLP sweep and the convolutional sweep share: their order of the rows, the
// losses, and a weight's step. A block takes a batch in turns of at most ROWS rows, and has at
// least four threads for each.
#pragma once
#include "args/net_sweep.cuh"
#include "loss.cuh"
#include "optimizer.cuh"
#include "traced_loss.cuh"

// One turn. A loss that needs the batch's means goes over the batch twice.
struct Cursor {
  u32 batch_start, start;
  bool for_means;
};

DEVICE bool takes_two_passes(const Training& training) {
  return !training.is_softmax && needs_means(Loss<>{training.kind});
}

constexpr u32 NO_ROW = ~0u;

// The turns of a launch, of `rows` rows each.
struct Schedule {
  u32 end, batch, rows;
  bool twice;

  DEVICE Cursor first_of(u32 batch_start) const { return {batch_start, batch_start, twice}; }
  DEVICE u32 batch_end(Cursor at) const { return min(at.batch_start + batch, end); }
  DEVICE u32 batch_rows(Cursor at) const { return batch_end(at) - at.batch_start; }
  // In the batch, with this turn's.
  DEVICE u32 rows_left(Cursor at) const { return batch_end(at) - at.start; }

  DEVICE Cursor after(Cursor at) const {
    if (at.start + rows < batch_end(at)) return {at.batch_start, at.start + rows, at.for_means};
    if (at.for_means) return {at.batch_start, at.batch_start, false};
    return first_of(batch_end(at));
  }

  // Four threads share a row. Past the end of the turn or the batch, its number is NO_ROW.
  DEVICE uint2 row_and_answer(const Training& training, Cursor at) const {
    const u32 place = at.start + threadIdx.x / 4;
    if (place >= min(at.start + rows, batch_end(at))) return {NO_ROW, 0};
    return {training.samples[place].row, training.samples[place].answer};
  }
};

DEVICE u32 last_layer(const Training& training, u32 net) {
  return (training.layer_count >> (training.nets - 1 - net)) - 1;
}

// Both give the new weight.
DEVICE float sgd_step(const Optimizer& optimizer, Rate rate, float w, float gradient) {
  return fmaf(-rate.step, fmaf(optimizer.decay, w, gradient), w);
}
DEVICE float adam_step(const Optimizer& optimizer, Rate rate, float w, float gradient, float& first,
                       float& second) {
  return adam(rate, w, fmaf(optimizer.decay, w, gradient), first, second);
}

// The losses of one turn's rows, and the gradients of the batch's mean loss. The gradients of rows
// past the batch's end are zero. L is a `Loss`, and Outputs says where a kernel keeps things:
//
//   answers[r]                           row r's class
//   classes()                            how many logits the softmax has
//   logits(net, r)                       a net's outputs for row r, which the softmax overwrites
//   set_gradient(net, r, column, value)  takes the gradient of one of them
//   add_loss(r, loss)                    takes the loss of row r, always from the same thread
template <class Outputs, class L>
struct Losses {
  const Training& training;
  const Knob knob;
  const Schedule& schedule;
  const Cursor at;
  const Outputs& outputs;
  const u32 traced_room;

  // Four threads share a row's classes. A warp runs whole, so `outputs` has room for a multiple of
  // eight rows.
  DEVICE void softmax() const {
    const u32 r = threadIdx.x / 4, first = threadIdx.x % 4;
    if ((r & ~7u) >= schedule.rows) return;
    const u32 answer = outputs.answers[r], classes = outputs.classes();
    float* z = outputs.logits(0, r);
    const float of_answer = z[answer];
    const bool real = r < min(schedule.rows_left(at), schedule.rows);
    float top = of_answer, sum = 0.0f, gain = 0.0f;
    const float* q = nullptr;
    if (training.side) {
      q = training.side + u64(real ? training.samples[at.start + r].position : 0) * classes;
#pragma unroll 1
      for (u32 c = first; c < classes; c += 4) gain = fmaf(q[c], of_answer - z[c], gain);
      gain += __shfl_xor_sync(ALL_LANES, gain, 1);
      gain += __shfl_xor_sync(ALL_LANES, gain, 2);
    }
#pragma unroll 1
    for (u32 c = first; c < classes; c += 4) top = fmaxf(top, z[c]);
    top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
    top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
    // A shuffle does not order memory, and another thread may overwrite the answer's logit.
    __syncwarp();
#pragma unroll 1
    for (u32 c = first; c < classes; c += 4) sum += z[c] = expf(z[c] - top);
    sum += __shfl_xor_sync(ALL_LANES, sum, 1);
    sum += __shfl_xor_sync(ALL_LANES, sum, 2);
    const SoftmaxRow row = softmax_row(knob, top - of_answer, sum);
    const float weight = real ? row.weight / schedule.batch_rows(at) : 0.0f;
    const float share = weight / sum;
#pragma unroll 1
    for (u32 c = first; c < classes; c += 4) {
      float gradient = z[c] * share - (c == answer ? weight : 0.0f);
      if (q && real) gradient += ((c == answer ? 1.0f : 0.0f) - q[c]) / schedule.batch_rows(at);
      outputs.set_gradient(0, r, c, gradient);
    }
    if (real && first == 0) outputs.add_loss(r, row.loss + gain);
  }

  // The threads have the same rows as for the softmax.
  DEVICE void traced() const {
    static_assert(ROWS == TRACED_ROWS);
    const u32 r = threadIdx.x / 4;
    if ((r & ~7u) >= schedule.rows) return;
    const bool real = r < min(schedule.rows_left(at), schedule.rows);
    const float* z = outputs.logits(0, r);
    const float per_row = 1.0f / schedule.batch_rows(at);
    const TracedLoss& program = training.traced;
    float* room = traced_room ? shared_at<float>(traced_room) : program.room;
    const float loss = Interpreter{program, reinterpret_cast<u8*>(room + threadIdx.x)}.run(
        outputs.answers[r], real ? training.samples[at.start + r].position : 0, outputs.classes(),
        [&](u32 i) { return z[i]; },
        [&](u32 i, float value) { outputs.set_gradient(0, r, i, real ? value * per_row : 0.0f); });
    if (real && threadIdx.x % 4 == 0) outputs.add_loss(r, loss);
  }

  // The output that a head adds. Under `differences`, it takes off the one before.
  DEVICE u32 net_of(u32 head) const { return training.nets == 2 && head > 0; }
  DEVICE u32 column_of(u32 head) const {
    return ((training.nets == 2 ? 0 : head) << training.differences) + training.differences;
  }

  DEVICE Example example(u32 r) const {
    Example e = {{}, float(outputs.answers[r]), 0.0f};
#pragma unroll
    for (u32 head = 0; head < 3; ++head) {
      if (head >= heads_of(training.kind)) break;
      const float* z = outputs.logits(net_of(head), r) + column_of(head);
      e.z[head] = training.differences ? z[0] - z[-1] : z[0];
    }
    if (training.side) e.side = training.side[training.samples[at.start + r].position];
    return e;
  }

  // One thread takes a row. The means need whole warps.
  DEVICE void method_loss(float2& terms) const {
    const u32 r = threadIdx.x, batch_rows = schedule.batch_rows(at);
    const u32 left = min(schedule.rows_left(at), schedule.rows);
    if ((r & ~(WARP - 1)) >= schedule.rows) return;
    if (at.for_means) {
      if (at.start == at.batch_start) terms = {};
#pragma unroll 1
      for (u32 other = r % WARP; other < left; other += WARP) {
        add_mean_terms<L>(example(other), terms);
      }
      return;
    }
    const BatchMeans means = schedule.twice ? means_of(terms, batch_rows) : NO_MEANS;
    if (r >= schedule.rows) return;
    float grad[3] = {};
    if (r < left) outputs.add_loss(r, row_loss(L{training.kind}, knob, example(r), means, grad));
    const float per_row = 1.0f / batch_rows;
#pragma unroll
    for (u32 head = 0; head < 3; ++head) {
      if (head >= heads_of(training.kind)) break;
      const u32 net = net_of(head), column = column_of(head);
      outputs.set_gradient(net, r, column, grad[head] * per_row);
      if (training.differences) outputs.set_gradient(net, r, column - 1, -grad[head] * per_row);
    }
  }

  // `terms` are this lane's sums for the batch's means, which it keeps from turn to turn.
  DEVICE void run(float2& terms) const {
    !training.is_softmax ? method_loss(terms) : training.traced.code ? traced() : softmax();
  }
};
