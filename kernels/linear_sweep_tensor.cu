// The fused linear sweep (linear_sweep.cuh) on tensor cores. A thread block trains up to 16 heads
// of one group, so a step is two GEMMs against the same staged rows:
//
//   forward    z[slot][r]  = sum over c of w[slot][c] * x[r][c]
//   backward   dw[slot][c] = sum over r of dz[slot][r] * x[r][c]
//
// x, w and dz are rounded as they enter shared memory; bytes are exact in every precision. The
// scale, the bias and the master weights stay f32. A slot is one line of each GEMM, so what
// sits in the others cannot change its bits.
//
// Rows are staged `chunk` at a time, 64 at most. Forward, a warp takes 16 rows and a quarter of the
// columns. Then the warp of each model's first slot works out its loss. Backward, warp v takes
// columns 16 v, 16 (v + 16), ... in strips of 16; lane l keeps 8 master weights of each strip in
// registers, those of slot l / 2. A batch of one chunk is staged once, and its step has four
// barriers. A longer one is staged again for the backward GEMM.
#include "linear_sweep.cuh"
#include "tensor.cuh"

#if __CUDA_ARCH__ >= 700
constexpr u32 SLOTS = TENSOR_SLOTS, QUARTERS = 4, STRIPS = 4, LANE_FOURS = STAGED_WORDS / WARP;
// `tensor` in cuda.rs refuses rows of more than LANE_FOURS * WARP * 4 columns.
static_assert(SLOTS == FRAGMENT && SLOTS == WARPS &&
              LANE_FOURS * WARP * 4 <= STRIPS * WARPS * FRAGMENT);

DEVICE u32 whole_fragments(u32 count) { return (count + FRAGMENT - 1) / FRAGMENT * FRAGMENT; }

template <class P>
struct TensorSweep {
  using Stored = typename P::Stored;

  const SweepArgs& a;
  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const TensorShared layout{sizeof(Stored), SKEW<P>, a.inputs.width, a.batch, a.staged_rows};
  const u32 columns = layout.columns, pitch = layout.pitch;
  const u32 batch = layout.batch, grad_pitch = layout.grad_pitch;
  // Backward, each warp has one fragment's room in `sums` for its gradients.
  float* const sums = shared_at<float>(0);                    // [QUARTERS][SLOTS][batch]
  float* const bias = shared_at<float>(layout.bias);          // [SLOTS]
  Stored* const grads = shared_at<Stored>(layout.grads);      // [SLOTS][grad_pitch]
  Stored* const weights = shared_at<Stored>(layout.weights);  // [SLOTS][pitch]
  Stored* const x = shared_at<Stored>(layout.x);              // [staged_rows][pitch]

  DEVICE HeadSlot slot(u32 index) const { return a.slots[u64(blockIdx.x) * SLOTS + index]; }

  // A warp takes a row at a time. Rows and columns that fill up a fragment are zero.
  DEVICE void stage(const Sample* samples, u32 rows) const {
    for (u32 r = warp; r < whole_fragments(rows); r += WARPS) {
      const u32 length = r < rows ? a.inputs.pitch : 0;
      const u32* row = a.inputs.words + u64(r < rows ? samples[r].row : 0) * a.inputs.pitch;
      if (a.inputs.floats) {
        for (u32 c = lane; c < columns; c += WARP) {
          x[r * pitch + c] = P::round(c < length ? __uint_as_float(row[c]) : 0.0f);
        }
        continue;
      }
      u32 words[LANE_FOURS];
#pragma unroll
      for (u32 j = 0; j < LANE_FOURS; ++j) {
        words[j] = lane + j * WARP < length ? row[lane + j * WARP] : 0;
      }
#pragma unroll
      for (u32 j = 0; j < LANE_FOURS; ++j) {
        const u32 c = 4 * (lane + j * WARP);
        const Pack<4> in = unpack<4>(words[j]);
        if (c < columns) {
          store_rounded<P>(x + r * pitch + c, make_float4(in.v[0], in.v[1], in.v[2], in.v[3]));
        }
      }
    }
  }

  // The staged rows are those from `first` in the batch.
  DEVICE void forward(u32 first, u32 rows) const {
    const u32 r = warp / QUARTERS * FRAGMENT, quarter = warp % QUARTERS;
    if (r >= rows) return;
    FragmentC<P> sum;
    wmma::fill_fragment(sum, 0.0f);
    for (u32 c = quarter * P::K; c < columns; c += QUARTERS * P::K) {
      FragmentA<P, wmma::row_major> left;
      FragmentB<P, wmma::col_major> right;
      wmma::load_matrix_sync(left, weights + c, pitch);
      wmma::load_matrix_sync(right, x + r * pitch + c, pitch);
      wmma::mma_sync(sum, left, right, sum);
    }
    wmma::store_matrix_sync(sums + quarter * SLOTS * batch + first + r, sum, batch,
                            wmma::mem_row_major);
  }

  // For the model that starts at this warp's slot: writes its grads, and updates its biases.
  // Returns this lane's part of the summed loss.
  DEVICE float loss(const Model& model, const Sample* samples, u32 rows, Rate rate) const {
    const u32 heads = heads_of(model.kind);
    const auto logit = [&](u32 head, u32 r) {
      if (head >= heads) return 0.0f;
      float sum = 0.0f;
#pragma unroll
      for (u32 q = 0; q < QUARTERS; ++q) sum += sums[(q * SLOTS + warp + head) * batch + r];
      return fmaf(sum, a.scale, bias[warp + head]);
    };
    const auto load = [&](u32 r) {
      const float side = model.side ? model.side[samples[r].position] : 0.0f;
      return Example{{logit(0, r), logit(1, r), logit(2, r)}, float(samples[r].answer), side};
    };
    float bias_grad[3] = {};
    const auto store = [&](u32 r, float4 grad) {
#pragma unroll
      for (u32 h = 0; h < 3; ++h) {
        if (h >= heads) continue;
        grads[(warp + h) * grad_pitch + r] = P::round(head_of(grad, h) * P::GRADIENT_SCALE);
        bias_grad[h] += head_of(grad, h);
      }
    };
    const float total = batch_loss(Loss<>{model.kind}, model.knob, rows, load, store, lane, WARP);
    if (lane < -rows % FRAGMENT) store(rows + lane, make_float4(0, 0, 0, 0));
    __syncwarp();
#pragma unroll
    for (u32 h = 0; h < 3; ++h) {
      if (h >= heads) continue;
      const float sum = warp_sum(bias_grad[h]);
      if (lane == 0) {
        bias[warp + h] = model.optimizer.apply(rate, model.bias + h, bias[warp + h], sum);
      }
    }
    return total;
  }

  DEVICE u32 strip_start(u32 strip) const { return (strip * WARPS + warp) * FRAGMENT; }

  DEVICE void backward(FragmentC<P> (&gradient)[STRIPS], u32 first, u32 rows) const {
    for (u32 r = 0; r < rows; r += P::K) {
      FragmentA<P, wmma::row_major> left;
      wmma::load_matrix_sync(left, grads + first + r, grad_pitch);
#pragma unroll
      for (u32 s = 0; s < STRIPS; ++s) {
        if (strip_start(s) >= columns) continue;
        FragmentB<P, wmma::row_major> right;
        wmma::load_matrix_sync(right, x + r * pitch + strip_start(s), pitch);
        wmma::mma_sync(gradient[s], left, right, gradient[s]);
      }
    }
  }

  // A lane's master weights. Those past the width, or of an empty slot, stay zero.
  struct Masters {
    float w[STRIPS][8];
    const Model* model;
    u64 start;  // of the slot's weights among the model's parameters
    u32 width;  // 0 for an empty slot
  };

  DEVICE u32 column(u32 strip, u32 i) const { return strip_start(strip) + lane % 2 * 8 + i; }

  DEVICE void publish(const float (&w)[8], u32 strip) const {
    Stored* to = weights + lane / 2 * pitch + column(strip, 0);
    store_rounded<P>(to, make_float4(w[0], w[1], w[2], w[3]));
    store_rounded<P>(to + 4, make_float4(w[4], w[5], w[6], w[7]));
  }

  DEVICE void update(Masters& own, const FragmentC<P> (&gradient)[STRIPS], Rate rate) const {
    const Optimizer optimizer = own.model->optimizer;
    float* square = sums + warp * FRAGMENT * FRAGMENT;
#pragma unroll
    for (u32 s = 0; s < STRIPS; ++s) {
      if (strip_start(s) >= columns) continue;
      wmma::store_matrix_sync(square, gradient[s], FRAGMENT, wmma::mem_row_major);
      __syncwarp();
      const float4 low = load4(square + 8 * lane), high = load4(square + 8 * lane + 4);
      const float sum[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        if (column(s, i) >= own.width) continue;
        own.w[s][i] = optimizer.apply(rate, own.start + column(s, i), own.w[s][i],
                                      sum[i] * (a.scale / P::GRADIENT_SCALE));
      }
      publish(own.w[s], s);
      __syncwarp();
    }
  }

  DEVICE Masters read_masters() const {
    const HeadSlot mine = slot(lane / 2);
    const Model* model = a.models + mine.model;
    const u32 width = mine.head < heads_of(model->kind) ? a.inputs.width : 0;
    Masters own = {{}, model, model->weights + u64(mine.head) * width, width};
#pragma unroll
    for (u32 s = 0; s < STRIPS; ++s) {
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        if (column(s, i) < width) own.w[s][i] = model->parameters[own.start + column(s, i)];
      }
      if (strip_start(s) < columns) publish(own.w[s], s);
    }
    return own;
  }

  DEVICE void write_masters(const Masters& own) const {
    float* to = own.model->parameters + own.start;
#pragma unroll
    for (u32 k = 0; k < STRIPS * 8; ++k) {
      if (column(k / 8, k % 8) < own.width) to[column(k / 8, k % 8)] = own.w[k / 8][k % 8];
    }
  }

  DEVICE void train() const {
    const Model& model = a.models[slot(warp).model];
    const bool leads = slot(warp).head == 0;
    const bool has_bias = leads && lane < heads_of(model.kind);
    if (has_bias) bias[warp + lane] = model.parameters[model.bias + lane];
    for (u32 r = lane; r < batch; r += WARP) grads[warp * grad_pitch + r] = P::round(0.0f);
    Masters own = read_masters();

    float total = 0.0f;
    for (u32 step = a.first_step; step < a.end_step; ++step) {
      const Sample* samples = a.samples + u64(model.group) * a.total + step * a.batch;
      const u32 rows = min(a.batch, a.total - step * a.batch);
      for (u32 first = 0; first < rows; first += a.staged_rows) {
        stage(samples + first, min(a.staged_rows, rows - first));
        __syncthreads();
        forward(first, min(a.staged_rows, rows - first));
        __syncthreads();
      }
      if (leads) total += loss(model, samples, rows, a.rates[step]);

      FragmentC<P> gradient[STRIPS];
#pragma unroll
      for (u32 s = 0; s < STRIPS; ++s) wmma::fill_fragment(gradient[s], 0.0f);
      for (u32 first = 0; first < rows; first += a.staged_rows) {
        if (rows > a.staged_rows) stage(samples + first, min(a.staged_rows, rows - first));
        __syncthreads();
        backward(gradient, first, min(a.staged_rows, rows - first));
        __syncthreads();
      }
      update(own, gradient, a.rates[step]);
    }

    write_masters(own);
    if (has_bias) model.parameters[model.bias + lane] = bias[warp + lane];
    total = warp_sum(total);
    if (leads && lane == 0) *model.total += total;
  }
};

KERNEL(THREADS) linear_sweep_tensor_f16(SweepArgs a) { TensorSweep<F16>{a}.train(); }
#if __CUDA_ARCH__ >= 800
KERNEL(THREADS) linear_sweep_tensor_bf16(SweepArgs a) { TensorSweep<Bf16>{a}.train(); }
KERNEL(THREADS) linear_sweep_tensor_tf32(SweepArgs a) { TensorSweep<Tf32>{a}.train(); }
#endif
#endif
