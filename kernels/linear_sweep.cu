// The f32 variants of the fused linear sweep (linear_sweep.cuh). One thread block trains one model.
#include "linear_sweep.cuh"

DEVICE void add_loss(const Model& model, float total) {
  total = block_sum(total);
  if (threadIdx.x == 0) *model.total += total;
}

// The plain variant, for any width and batch: everything stays in global memory.
// Forward, a warp takes a row. Backward, a thread takes a column, the bias being the last.
// Left to itself, ptxas spills here to make room for a third block.
KERNEL(THREADS, 2) linear_sweep_plain(SweepArgs a) {
  const Model model = a.models[blockIdx.x];
  const u32 heads = heads_of(model.kind), width = a.inputs.width, lane = threadIdx.x % WARP;
  float4* logits = a.scratch + u64(blockIdx.x) * 2 * a.batch;
  float4* grads = logits + a.batch;
  float total = 0.0f;
  for (u32 step = a.first_step; step < a.end_step; ++step) {
    const Sample* samples = a.samples + u64(model.group) * a.total + step * a.batch;
    const u32 rows = min(a.batch, a.total - step * a.batch);

    for (u32 r = threadIdx.x / WARP; r < rows; r += WARPS) {
      const auto logit = [&](u32 head) {
        if (head >= heads) return 0.0f;
        const float* w = model.parameters + model.weights + u64(head) * width;
        float sum = 0.0f;
        for (u32 c = lane; c < width; c += WARP)
          sum = fmaf(w[c], a.inputs.at(samples[r].row, c), sum);
        return fmaf(warp_sum(sum), a.scale, model.parameters[model.bias + head]);
      };
      const float z0 = logit(0), z1 = logit(1), z2 = logit(2);
      if (lane == 0) logits[r] = make_float4(z0, z1, z2, 0.0f);
    }
    __syncthreads();

    const auto load = [&](u32 r) {
      const float4 z = logits[r];
      const float side = model.side ? model.side[samples[r].position] : 0.0f;
      return Example{{z.x, z.y, z.z}, float(samples[r].answer), side};
    };
    total += batch_loss(Loss<>{model.kind}, model.knob, rows, load,
                        [&](u32 r, float4 s) { grads[r] = s; });
    __syncthreads();

    for (u32 c = threadIdx.x; c <= width; c += THREADS) {
      for (u32 head = 0; head < heads; ++head) {
        float sum = 0.0f;
        for (u32 r = 0; r < rows; ++r) {
          const float x = c < width ? a.inputs.at(samples[r].row, c) * a.scale : 1.0f;
          sum = fmaf(head_of(grads[r], head), x, sum);
        }
        const u64 at = c < width ? model.weights + u64(head) * width + c : model.bias + head;
        model.parameters[at] = model.optimizer.apply(a.rates[step], at, model.parameters[at], sum);
      }
    }
    __syncthreads();
  }
  add_loss(model, total);
}

// The staged variant, for rows of up to STAGED_WORDS words whose batch fits in shared memory.
// The weights stay in shared memory for the whole launch, and a step has three barriers.
//
// Forward takes the batch in chunks of 64 rows: four to a warp, with lane l holding words l,
// l + 32, ... of each in registers. Those were fetched a chunk ahead, and their row numbers two
// ahead, so no load from global memory waits on another. The words are then parked in shared
// memory. Backward, a warp takes 16 words of every row: even rows in its low lanes, odd rows in its
// high lanes. The last warp takes the bias.
constexpr u32 WARP_ROWS = 4, CHUNK = WARPS * WARP_ROWS, LANE_WORDS = STAGED_WORDS / WARP;
static_assert(STAGED_WORDS <= (WARPS - 1) * 16, "backward needs a lane pair for each word");

// The pipeline from the epoch's samples to a warp's registers.
struct Prefetcher {
  const SweepArgs& a;
  const Sample* samples;
  const float* side_data;
  u32 at, step_end;  // the chunk whose samples are read next, and the end of its batch

  u32 next_rows[WARP_ROWS];
  Sample next_sample;  // of the row whose logits this lane will hold
  u32 words[WARP_ROWS][LANE_WORDS];
  float answer, side;

  // Reads past the epoch's end repeat its last row, and are never used.
  DEVICE void read_samples() {
    const u32 first = at + threadIdx.x / WARP * WARP_ROWS, last = a.total - 1;
#pragma unroll
    for (u32 i = 0; i < WARP_ROWS; ++i) next_rows[i] = samples[min(first + i, last)].row;
    next_sample = samples[min(first + threadIdx.x % WARP / 8, last)];
    at = min(at + CHUNK, step_end);
    if (at == step_end) step_end += a.batch;
  }

  DEVICE void advance() {
#pragma unroll
    for (u32 i = 0; i < WARP_ROWS; ++i) {
      const u32* row = a.inputs.words + u64(next_rows[i]) * a.inputs.pitch;
#pragma unroll
      for (u32 j = 0; j < LANE_WORDS; ++j) {
        const u32 word = threadIdx.x % WARP + j * WARP;
        words[i][j] = word < a.inputs.pitch ? row[word] : 0;
      }
    }
    answer = float(next_sample.answer);
    side = side_data ? side_data[next_sample.position] : 0.0f;
    read_samples();
  }
};

// Sums four values over a warp in six shuffles, not twenty. Lane l gets the sum of value l / 8.
DEVICE float warp_sum_of_four(const float (&v)[WARP_ROWS]) {
  const bool high = threadIdx.x & 16, odd = threadIdx.x & 8;
  const float p = (high ? v[2] : v[0]) + __shfl_xor_sync(ALL_LANES, high ? v[0] : v[2], 16);
  const float q = (high ? v[3] : v[1]) + __shfl_xor_sync(ALL_LANES, high ? v[1] : v[3], 16);
  float sum = (odd ? q : p) + __shfl_xor_sync(ALL_LANES, odd ? p : q, 8);
#pragma unroll
  for (u32 distance = 4; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  }
  return sum;
}

// One model with H heads, on inputs of N to a word.
template <u32 N, u32 H>
struct Staged {
  struct Weights {
    Pack<N> w[H][STAGED_WORDS];  // zero past the width
    float b[4];
  };

  const SweepArgs& a;
  const Model& model;
  Weights* weights;
  float4 *logits, *grads;  // [batch]; a row's answer rides in logits.w
  float* sides;            // [batch]
  u32* x;                  // [batch][pitch]
  u32 pitch;

  DEVICE Staged(const SweepArgs& a, const Model& model) : a(a), model(model) {
    static_assert(sizeof(Weights) == StagedShared{H, N, 0, 0}.logits);
    const StagedShared layout{H, N, a.batch, a.inputs.pitch};
    weights = shared_at<Weights>(0);
    logits = shared_at<float4>(layout.logits);
    grads = shared_at<float4>(layout.grads);
    sides = shared_at<float>(layout.sides);
    x = shared_at<u32>(layout.x);
    pitch = layout.pitch;
  }

  DEVICE u64 weight_index(u32 head, u32 column) const {
    return model.weights + head * a.inputs.width + column;
  }

  template <bool IN>
  DEVICE void copy_weights() {
    for (u32 i = threadIdx.x; i < H * STAGED_WORDS * N; i += THREADS) {
      const u32 head = i / (STAGED_WORDS * N), c = i % (STAGED_WORDS * N);
      float& near = weights->w[head][c / N].v[c % N];
      if (IN) near = c < a.inputs.width ? model.parameters[weight_index(head, c)] : 0.0f;
      if (!IN && c < a.inputs.width) model.parameters[weight_index(head, c)] = near;
    }
    if (threadIdx.x < H) {
      if (IN) weights->b[threadIdx.x] = model.parameters[model.bias + threadIdx.x];
      if (!IN) model.parameters[model.bias + threadIdx.x] = weights->b[threadIdx.x];
    }
  }

  // `first` is the first of this warp's four rows in the batch.
  DEVICE void forward(const Prefetcher& chunk, u32 first, u32 rows) {
    const u32 lane = threadIdx.x % WARP;
    float sum[H][WARP_ROWS] = {};
#pragma unroll
    for (u32 j = 0; j < LANE_WORDS; ++j) {
      const u32 word = lane + j * WARP;
      if (word >= a.inputs.pitch) continue;
      Pack<N> w[H];
#pragma unroll
      for (u32 h = 0; h < H; ++h) w[h] = weights->w[h][word];
#pragma unroll
      for (u32 i = 0; i < WARP_ROWS; ++i) {
        if (first + i < rows) x[(first + i) * pitch + word] = chunk.words[i][j];
        const Pack<N> in = unpack<N>(chunk.words[i][j]);
#pragma unroll
        for (u32 k = 0; k < H * N; ++k) {
          sum[k / N][i] = fmaf(w[k / N].v[k % N], in.v[k % N], sum[k / N][i]);
        }
      }
    }
    float z[3] = {};
#pragma unroll
    for (u32 h = 0; h < H; ++h) z[h] = fmaf(warp_sum_of_four(sum[h]), a.scale, weights->b[h]);
    const u32 r = first + lane / 8;
    if (lane % 8 == 0 && r < rows) {
      logits[r] = make_float4(z[0], z[1], z[2], chunk.answer);
      sides[r] = chunk.side;
    }
  }

  DEVICE void update_weights(Rate rate, u32 rows) {
    const u32 word = threadIdx.x / WARP * 16 + threadIdx.x % 16, odd = threadIdx.x / 16 % 2;
    float sum[H][N] = {};
    if (word < a.inputs.pitch) {
#pragma unroll 4
      for (u32 r = odd; r < rows; r += 2) {
        const Pack<N> in = unpack<N>(x[r * pitch + word]);
        const float4 grad = grads[r];
#pragma unroll
        for (u32 k = 0; k < H * N; ++k) {
          sum[k / N][k % N] = fmaf(head_of(grad, k / N), in.v[k % N], sum[k / N][k % N]);
        }
      }
    }
#pragma unroll
    for (u32 k = 0; k < H * N; ++k) {
      const u32 h = k / N, i = k % N, column = word * N + i;
      const float gradient = (sum[h][i] + __shfl_xor_sync(ALL_LANES, sum[h][i], 16)) * a.scale;
      if (k % 2 == odd && column < a.inputs.width) {
        float& w = weights->w[h][word].v[i];
        w = model.optimizer.apply(rate, weight_index(h, column), w, gradient);
      }
    }
  }

  DEVICE void update_bias(Rate rate, u32 rows) {
    const u32 lane = threadIdx.x % WARP;
#pragma unroll
    for (u32 h = 0; h < H; ++h) {
      float sum = 0.0f;
      for (u32 r = lane; r < rows; r += WARP) sum += head_of(grads[r], h);
      sum = warp_sum(sum);
      if (lane == h)
        weights->b[h] = model.optimizer.apply(rate, model.bias + h, weights->b[h], sum);
    }
  }

  DEVICE float train() {
    const u32 start = a.first_step * a.batch, warp = threadIdx.x / WARP;
    Prefetcher chunk{a, a.samples + u64(model.group) * a.total, model.side, start, start + a.batch};
    chunk.read_samples();
    chunk.advance();
    copy_weights<true>();
    __syncthreads();

    const auto load = [&](u32 r) {
      const float4 z = logits[r];
      return Example{{z.x, z.y, z.z}, z.w, sides[r]};
    };
    const auto store = [&](u32 r, float4 grad) { grads[r] = grad; };
    const Loss<H> loss{model.kind};
    float total = 0.0f;
    for (u32 step = a.first_step; step < a.end_step; ++step) {
      const u32 rows = min(a.batch, a.total - step * a.batch);
      for (u32 done = 0; done < rows; done += CHUNK) {
        forward(chunk, done + warp * WARP_ROWS, rows);
        chunk.advance();
      }
      const Rate rate = a.rates[step];
      __syncthreads();
      total += batch_loss(loss, model.knob, rows, load, store);
      __syncthreads();
      if (warp == WARPS - 1) {
        update_bias(rate, rows);
      } else if (warp * 16 < a.inputs.pitch) {
        update_weights(rate, rows);
      }
      __syncthreads();
    }
    copy_weights<false>();
    return total;
  }
};

template <u32 N>
DEVICE void staged_sweep(const SweepArgs& a) {
  const Model model = a.models[blockIdx.x];
  const u32 heads = heads_of(model.kind);
  add_loss(model, heads == 1   ? Staged<N, 1>(a, model).train()
                  : heads == 2 ? Staged<N, 2>(a, model).train()
                               : Staged<N, 3>(a, model).train());
}

KERNEL(THREADS) linear_sweep_staged_bytes(SweepArgs a) { staged_sweep<4>(a); }
KERNEL(THREADS) linear_sweep_staged_floats(SweepArgs a) { staged_sweep<1>(a); }
