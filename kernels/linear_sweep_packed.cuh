// What the `integer` and `tiled` variants of the linear sweep (linear_sweep.cuh) share.
//
// The `staged` variant gives each model a thread block, and so each model its own copy of the
// batch. Here a block has 4 or 8 slots, each for one head of a model, and they share the batch.
//
// Warp i owns columns 64 i to 64 i + 63, and keeps every slot's weights for them in registers for
// the whole launch. A batch goes by in chunks of 64 rows, each with two barriers:
//
//   forward    every warp writes its columns' part of the logits
//   loss       the warp numbered as a model's first slot adds up the parts, and writes the
//              gradients of the logits. It also owns that model's biases
//   backward   every warp adds to its weights' gradients, and after the last chunk updates them
//
// No sum depends on a model's slot or on its neighbours, so packing does not change its bits.
// The two products come from a class `Gemms`, which has:
//
//   SLOTS, WEIGHTS, RUN   the block's slots, a thread's weights, and how many in a row share a slot
//   TILE_BYTES            the shared memory in which a warp stages its columns of a chunk
//   slot(thread, i)       the slot of a thread's weight i
//   first_column(thread)  plus offset(i), that weight's column
//   owns_weights()        false in a thread that only holds a copy
//   fetch(rows), drain()  start to load the next chunk, and wait for the last such load
//   forward(w, parts, count), store_grads(slot, grads), backward(sums, count)
//   finish(sums)          completes the sums of a batch
#pragma once
#include "linear_sweep_chunks.cuh"

// One warp's parts of four slots' logits. A slot's line has rows l and l + 32 side by side, for
// lane l of the loss. The lines are skewed so that 128-bit stores to them meet no bank conflict.
DEVICE u32 line_of(u32 slot) {
  return slot / 4 * QUAD_FLOATS + slot % 4 * CHUNK + slot % 2 * 4 + (slot & 2) * 8;
}

// What a model's warp keeps from chunk to chunk. It lives in shared memory, since every warp would
// pay for it in registers. Each array has an element for each lane.
struct alignas(128) LossState {
  float total[WARP];
  float2 mean_terms[WARP];
  float4 bias[MOST_HEADS];  // the bias, its gradient, and Adam's moments
  const float* side;
  Knob knob;
  u32 kind;
};
static_assert(sizeof(LossState) == LOSS_STATE_BYTES);

template <class Gemms, bool ADAM>
struct PackedSweep {
  static constexpr u32 SLOTS = Gemms::SLOTS, WEIGHTS = Gemms::WEIGHTS;
  // With eight slots the sums would spill, so between a batch's chunks they wait in shared memory.
  static constexpr bool PARKS_SUMS = SLOTS == 8;
  static constexpr u32 WARP_FLOATS = SLOTS / 4 * QUAD_FLOATS;

  const SweepArgs& a;
  const u32 warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  const Sample* const list = a.samples + u64(a.models[slot_of_block(0).model].group) * a.total;
  const float decay = a.models[slot_of_block(0).model].optimizer.decay;
  const bool has_model = owns_model(warp);

  const PackedShared layout{
      SLOTS, warps, WEIGHTS, 2 * ADAM, PARKS_SUMS && a.batch > CHUNK, Gemms::TILE_BYTES};
  LossState* const states = shared_at<LossState>(0);    // [SLOTS]
  float* const parts = shared_at<float>(layout.parts);  // [warp][WARP_FLOATS]
  float4* const moments = shared_at<float4>(layout.moments);
  float4* const parked = shared_at<float4>(layout.parked);
  Gemms gemms{a, layout};

  float w[WEIGHTS], sums[WEIGHTS] = {};

  DEVICE PackedSweep(const SweepArgs& a) : a(a) {}

  DEVICE HeadSlot slot_of_block(u32 slot) const {
    return a.slots[opaque(blockIdx.x) * SLOTS + slot];
  }

  DEVICE bool owns_model(u32 warp) const { return warp < SLOTS && slot_of_block(warp).head == 0; }

  // Adam's m and v for a thread's weights i and i + 1, which no other thread touches.
  DEVICE float4& moments_of(u32 i) const {
    return moments[(warp * WEIGHTS / 2 + i / 2) * WARP + threadIdx.x % WARP];
  }

  // Calls `visit(i, model, index)` for each weight of this thread that a model has. The addresses
  // are worked out afresh, since keeping them from the launch's start to its end would spill.
  template <class Visit>
  DEVICE void each_weight(Visit visit) const {
    const u32 thread = opaque(threadIdx.x), column = Gemms::first_column(thread);
#pragma unroll
    for (u32 first = 0; first < WEIGHTS; first += Gemms::RUN) {
      const HeadSlot slot = slot_of_block(Gemms::slot(thread, first));
      const Model model = a.models[slot.model];
      const u32 width = slot.head < MOST_HEADS ? a.inputs.width : 0;
      const u64 start = model.weights + u64(slot.head) * width + column;
#pragma unroll
      for (u32 i = first; i < first + Gemms::RUN; ++i) {
        if (column + Gemms::offset(i) < width) visit(i, model, start + Gemms::offset(i));
      }
    }
  }

  DEVICE void load_state() {
#pragma unroll
    for (u32 i = 0; i < WEIGHTS; ++i) {
      w[i] = 0.0f;
      if (ADAM && i % 2 == 0) moments_of(i) = {};
    }
    each_weight([&](u32 i, const Model& model, u64 at) {
      w[i] = model.parameters[at];
      if (!ADAM) return;
      reinterpret_cast<float2*>(&moments_of(i))[i % 2] = {model.optimizer.first[at],
                                                          model.optimizer.second[at]};
    });
    const u32 lane = opaque(threadIdx.x) % WARP, warp = opaque(threadIdx.x) / WARP;
    if (!owns_model(warp)) return;
    const Model& model = a.models[slot_of_block(warp).model];
    LossState& state = states[warp];
    state.total[lane] = 0.0f;
    state.mean_terms[lane] = {};
    if (lane < heads_of(model.kind)) {
      const u64 at = model.bias + lane;
      state.bias[lane] = {model.parameters[at], 0.0f, ADAM ? model.optimizer.first[at] : 0.0f,
                          ADAM ? model.optimizer.second[at] : 0.0f};
    }
    if (lane == 0) state.side = model.side, state.knob = model.knob, state.kind = model.kind;
    __syncwarp();
  }

  DEVICE void store_state() const {
    if (Gemms::owns_weights()) {
      each_weight([&](u32 i, const Model& model, u64 at) {
        model.parameters[at] = w[i];
        if (!ADAM) return;
        const float2 own = reinterpret_cast<float2*>(&moments_of(i))[i % 2];
        model.optimizer.first[at] = own.x;
        model.optimizer.second[at] = own.y;
      });
    }
    const u32 lane = opaque(threadIdx.x) % WARP, warp = opaque(threadIdx.x) / WARP;
    if (!owns_model(warp)) return;
    const Model& model = a.models[slot_of_block(warp).model];
    const float total = warp_sum(states[warp].total[lane]);
    if (lane == 0) *model.total += total;
    if (lane < heads_of(model.kind)) {
      const u64 at = model.bias + lane;
      const float4 bias = states[warp].bias[lane];
      model.parameters[at] = bias.x;
      if (ADAM) model.optimizer.first[at] = bias.z, model.optimizer.second[at] = bias.w;
    }
  }

  DEVICE float updated(Rate rate, float weight, float gradient, float& m, float& v) const {
    const float g = fmaf(decay, weight, gradient);
    return ADAM ? adam(rate, weight, g, m, v) : fmaf(-rate.step, g, weight);
  }

  DEVICE void read_answers(const Chunk& chunk, Example (&e)[2]) const {
    const float* side = states[warp].side;
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const Sample& sample = chunk.sample(a, list, i);
      e[i].answer = float(__ldg(&sample.answer));
      e[i].side = side ? __ldg(side + __ldg(&sample.position)) : 0.0f;
    }
  }

  // Lane l takes rows l and l + 32 of the chunk, whose answers and side data are in `e`.
  DEVICE void loss(const Chunk& chunk, Example (&e)[2]) {
    const u32 lane = opaque(threadIdx.x) % WARP, warp = opaque(threadIdx.x) / WARP;
    LossState& state = states[warp];
    const Loss<> loss{state.kind};
    const u32 heads = heads_of(loss.kind), batch_rows = chunk.batch_rows(a);
    const bool is_real[2] = {lane < chunk.rows(a), lane + WARP < chunk.rows(a)};
#pragma unroll
    for (u32 h = 0; h < MOST_HEADS; ++h) {
      float2 z = {};
      if (h < heads) {
        const float* line = parts + opaque(line_of(warp + h) + 2 * lane);
#pragma unroll 4
        for (u32 from = 0; from < warps; ++from, line += WARP_FLOATS) {
          const float2 part = *reinterpret_cast<const float2*>(line);
          z = {z.x + part.x, z.y + part.y};
        }
        z = {z.x + state.bias[h].x, z.y + state.bias[h].x};
      }
      e[0].z[h] = z.x, e[1].z[h] = z.y;
    }

    BatchMeans means = NO_MEANS;
    if (needs_means(loss)) {
      float2 terms = state.mean_terms[lane];
      if (chunk.only_means || !a.two_passes) {
        if (chunk.first == 0) terms = {};
        if (is_real[0]) add_mean_terms(e[0], terms);
        if (is_real[1]) add_mean_terms(e[1], terms);
        state.mean_terms[lane] = terms;
      }
      means = means_of(terms, batch_rows);
    }
    if (chunk.only_means) return;

    float grad[2][MOST_HEADS], total = state.total[lane];
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const float value = row_loss(loss, state.knob, e[i], means, grad[i]);
      total += is_real[i] ? value : 0.0f;
    }
    state.total[lane] = total;
    const float per_row = 1.0f / batch_rows;
#pragma unroll
    for (u32 h = 0; h < MOST_HEADS; ++h) {
      if (h >= heads) break;
      const float2 dz = {is_real[0] ? grad[0][h] * per_row : 0.0f,
                         is_real[1] ? grad[1][h] * per_row : 0.0f};
      gemms.store_grads(warp + h, dz);
      const float sum = warp_sum(dz.x + dz.y);
      if (lane != 0) continue;
      float4 bias = state.bias[h];
      bias.y += sum;
      if (chunk.is_last(a))
        bias.x = updated(a.rates[chunk.step], bias.x, bias.y, bias.z, bias.w), bias.y = 0.0f;
      state.bias[h] = bias;
    }
  }

  DEVICE void park_sums() const {
#pragma unroll
    for (u32 i = 0; i < WEIGHTS; i += 4) {
      parked[(warp * WEIGHTS / 4 + i / 4) * WARP + threadIdx.x % WARP] = {sums[i], sums[i + 1],
                                                                          sums[i + 2], sums[i + 3]};
    }
  }

  DEVICE void unpark_sums(bool are_zero) {
#pragma unroll
    for (u32 i = 0; i < WEIGHTS; i += 4) {
      const float4 four =
          are_zero ? float4{} : parked[(warp * WEIGHTS / 4 + i / 4) * WARP + threadIdx.x % WARP];
      sums[i] = four.x, sums[i + 1] = four.y, sums[i + 2] = four.z, sums[i + 3] = four.w;
    }
  }

  DEVICE void update(Rate rate) {
    gemms.finish(sums);
#pragma unroll
    for (u32 i = 0; i < WEIGHTS; i += 2) {
      float4 both = ADAM ? moments_of(i) : float4{};
      w[i] = updated(rate, w[i], sums[i], both.x, both.y);
      w[i + 1] = updated(rate, w[i + 1], sums[i + 1], both.z, both.w);
      if (ADAM) moments_of(i) = both;
      sums[i] = sums[i + 1] = 0.0f;
    }
  }

  // Row numbers are read two chunks ahead and inputs one ahead, so that no load waits for another.
  DEVICE void train() {
    Chunk chunk = {a.first_step, 0, a.two_passes != 0}, ahead = chunk.next(a);
    gemms.fetch(chunk.row_numbers(a, list));
    uint2 next_rows = ahead.row_numbers(a, list);
    load_state();
    for (; chunk.step < a.end_step; chunk = chunk.next(a)) {
      Example e[2] = {};
      if (has_model) read_answers(chunk, e);
      gemms.forward(w, parts + warp * WARP_FLOATS, chunk.rows(a));
      gemms.fetch(next_rows);
      ahead = ahead.next(a);
      next_rows = ahead.row_numbers(a, list);
      __syncthreads();
      if (has_model) loss(chunk, e);
      __syncthreads();
      if (chunk.only_means) continue;
      const Rate rate = a.rates[chunk.step];
      if (PARKS_SUMS) unpark_sums(chunk.first == 0);
      gemms.backward(sums, chunk.rows(a));
      if (chunk.is_last(a)) {
        update(rate);
      } else if (PARKS_SUMS) {
        park_sums();
      }
    }
    gemms.drain();
    store_state();
  }
};
