// The fused narrow-LeNet sweep. A step is two launches:
//
//   narrow_sweep_*   A thread block takes two nets and a slice of the batch. For a few rows at a
//                    time it mirrors and crops the images, and runs forward, the loss and backward,
//                    with every activation and gradient in shared memory or registers. It writes
//                    only the slice's gradients and loss.
//   narrow_update    adds the slices in order, and steps the optimiser.
//
// So even 72 models fill a GPU, no block waits for another, and a net's bits do not depend on
// what shares the launch. With `scoring` the first kernel stops at the logits, and writes those.
// A loss with batch means needs the whole batch's logits first, so its nets are scored ahead.
//
// The variants differ in the first convolution: see narrow_first_layer.cuh and narrow_mma.cuh.
#include "narrow_first_layer.cuh"
#include "narrow_mma.cuh"

// The parameters of both linear layers.
constexpr u32 LINEAR = PARAMETERS - THIRD;

// Arrays are [net][row].
template <class FirstLayer>
struct Shared {
  static constexpr u32 ROWS = FirstLayer::ROWS, GRADS = 2 * ROWS * 3 * PLANE;

  FirstLayer layer;
  // The first layer's scratch; later its outputs' grads; at the end, the filters' gradients.
  alignas(32) float spare[GRADS > FirstLayer::SPARE ? GRADS : FirstLayer::SPARE];
  alignas(8) Pooled<3 * PLANE> first[2][ROWS];
  Pooled<UNIT> second[2][ROWS];  // the last value is 1, for the bias
  float second_grads[2][ROWS][TAPS];
  float hidden[2][ROWS][LAST_UNIT], hidden_grads[2][ROWS][LAST_UNIT];
  float logits[2][ROWS][3], grads[2][ROWS][3];
  float parameters[2][PARAMETERS], first_bias[2][3], losses[2][ROWS];
  float linear_gradients[2 * LINEAR];
  BatchMeans means[2];
};

template <class FirstLayer>
struct Block {
  static constexpr u32 ROWS = FirstLayer::ROWS, THREADS = FirstLayer::THREADS;
  static_assert(THREADS >= 6 * ROWS * WARP && THREADS >= 2 * ROWS * 64);

  const NarrowArgs& a;
  Shared<FirstLayer>& s;
  const Net* nets;
  const Sample* samples;  // the batch
  u32 thread;

  // A row's loss sees the answer, the side data and the logits.
  DEVICE Example example(const Net& net, u32 row, float z0, float z1, float z2) const {
    const Sample& sample = samples[row];
    return {{z0, z1, z2}, float(sample.answer), net.side ? net.side[sample.position] : 0.0f};
  }

  DEVICE void prepare() const {
    for (u32 i = thread; i < 2 * PARAMETERS; i += THREADS) {
      const Net& net = nets[i / PARAMETERS];
      const u32 own = i % PARAMETERS;
      s.parameters[i / PARAMETERS][own] = net.has(own) ? net.parameters[net.place(own)] : 0.0f;
    }
#pragma unroll
    for (u32 i = 0; i < 2 * LINEAR; i += THREADS) {
      if (i + thread < 2 * LINEAR) s.linear_gradients[i + thread] = 0.0f;
    }
    s.layer.prepare(nets, s.spare);
    const u32 warp = thread / WARP, lane = thread % WARP;
    if (warp < 6) {
      const Net& net = nets[warp / 3];
      float sum = 0.0f;
      for (u32 tap = lane; tap < TAPS; tap += WARP)
        sum += FirstLayer::seen(net.first_weight(warp % 3, tap));
      sum = fmaf(warp_sum(sum), a.shift, net.parameters[net.starts[1] + warp % 3]);
      if (lane == 0) s.first_bias[warp / 3][warp % 3] = sum;
    } else if (warp < 8 && !a.scoring) {
      const Net& net = nets[warp - 6];
      const auto load = [&](u32 r) {
        const auto z = [&](u32 h) {
          return h < heads_of(net.kind) ? net.scores[h * a.line + r] : 0;
        };
        return example(net, r, z(0), z(1), z(2));
      };
      // Only a loss with batch means has scores here, and a model's first net sees all its heads.
      BatchMeans means = {1.0f, 0.0f};
      if (net.scores && net.role != SECOND_NET) means = batch_means(Loss<>{net.kind}, a.rows, load);
      if (lane == 0) s.means[warp - 6] = means;
    }
    if (thread < 2 * ROWS) {
      s.second[thread / ROWS][thread % ROWS].value[TAPS] = 1.0f;
      s.losses[thread / ROWS][thread % ROWS] = 0.0f;
    }
  }

  // Past the batch's end it repeats the last row, whose grads are then made zero.
  DEVICE void stage(u32 first) const {
    if constexpr (FirstLayer::HAS_GRADIENT) {
      for (u32 row = 0; row < ROWS; ++row) {
        s.layer.stage(thread, row, a.inputs, samples[min(first + row, a.rows - 1)]);
      }
    } else {
      stage_by_pixel(first);
    }
  }

  DEVICE void stage_by_pixel(u32 first) const {
    for (u32 i = thread; i < ROWS * SIDE * SIDE; i += THREADS) {
      const u32 row = i / (SIDE * SIDE), y = i / SIDE % SIDE, x = i % SIDE;
      const Sample sample = samples[min(first + row, a.rows - 1)];
      const auto pixel = [&](u32 c) { return a.inputs.pixel(sample, c, y, x, SIDE, SIDE); };
      s.layer.put(row, y, x, pixel(0), pixel(1), pixel(2));
    }
  }

  DEVICE void first_layer() const {
    s.layer.run(
        thread, s.spare, [&](u32 net, u32 row, u32 filter, u32 cell, const float (&square)[4]) {
          s.first[net][row].set(filter * PLANE + cell, square, a.scale, s.first_bias[net][filter]);
        });
  }

  // A thread for each square.
  DEVICE void second_layer() const {
    const u32 net = thread / (ROWS * TAPS), row = thread / TAPS % ROWS;
    if (net >= 2) return;
    const u32 out = thread % TAPS, y = out / 5 % 5, x = out % 5;
    const float* filter = s.parameters[net] + SECOND + out / 25 * UNIT;
    float sums[1][4] = {};
    const auto weights = [&](u32 tap, float (&w)[1]) { w[0] = filter[tap]; };
    convolve(s.first[net][row].value + 2 * (y * POOLED + x), PLANE, POOLED, weights, sums);
    s.second[net][row].set(out, sums[0], 1.0f, filter[TAPS]);
  }

  // Four lanes for each unit. The sixteenth unit is the 1 for the next layer's bias.
  DEVICE void third_layer() const {
    const u32 net = thread / (ROWS * 64), row = thread / 64 % ROWS;
    if (net >= 2) return;
    const u32 unit = thread / 4 % LAST_UNIT;
    const float* weights = s.parameters[net] + THIRD + min(unit, HIDDEN - 1) * UNIT;
    float sum = 0.0f;
    for (u32 i = thread % 4; i < UNIT; i += 4)
      sum = fmaf(weights[i], s.second[net][row].value[i], sum);
    sum += __shfl_xor_sync(ALL_LANES, sum, 1);
    sum += __shfl_xor_sync(ALL_LANES, sum, 2);
    if (thread % 4 == 0) s.hidden[net][row][unit] = unit == HIDDEN ? 1.0f : sum < 0.0f ? 0.0f : sum;
  }

  // The weight of a hidden unit in a head's logit.
  DEVICE float head_weight(u32 net, u32 head, u32 unit) const {
    const float* zero = s.parameters[net] + FOURTH + 2 * head * LAST_UNIT;
    return zero[LAST_UNIT + unit] - zero[unit];
  }

  // A thread for each logit.
  DEVICE void fourth_layer(u32 first) const {
    const u32 net = thread / (ROWS * 3), row = thread / 3 % ROWS, head = thread % 3;
    if (net >= 2) return;
    float logit = 0.0f;
    for (u32 unit = 0; unit < LAST_UNIT; ++unit) {
      logit = fmaf(head_weight(net, head, unit), s.hidden[net][row][unit], logit);
    }
    s.logits[net][row][head] = logit;
    s.grads[net][row][head] = 0.0f;
    if (a.scoring && nets[net].scores && head < nets[net].heads && first + row < a.rows) {
      nets[net].scores[u64(head) * a.line + a.start % a.line + first + row] = logit;
    }
  }

  // By the first warp. A thread has one row of one net, and works if that net leads a model.
  DEVICE void loss(u32 first) const {
    const u32 net = thread / ROWS, row = thread % ROWS;
    __syncwarp();
    const u32 role = net < 2 && first + row < a.rows ? nets[net].role : ABSENT;
    if (role == WHOLE || role == FIRST_NET) {
      const float* z = s.logits[net][row];
      const Example e =
          example(nets[net], first + row, z[0], role == WHOLE ? z[1] : s.logits[1][row][0], z[2]);
      float grad[3];
      s.losses[net][row] += row_loss(Loss<>{nets[net].kind}, nets[net].knob, e, s.means[net], grad);
      s.grads[net][row][0] = grad[0] / a.rows;
      (role == WHOLE ? s.grads[net][row][1] : s.grads[1][row][0]) = grad[1] / a.rows;
      s.grads[net][row][2] = grad[2] / a.rows;
    }
    __syncwarp();
    for (u32 i = thread; i < 2 * ROWS * LAST_UNIT; i += WARP) {
      const u32 n = i / (ROWS * LAST_UNIT), r = i / LAST_UNIT % ROWS, unit = i % LAST_UNIT;
      float sum = 0.0f;
      for (u32 head = 0; head < 3; ++head)
        sum = fmaf(head_weight(n, head, unit), s.grads[n][r][head], sum);
      s.hidden_grads[n][r][unit] = s.hidden[n][r][unit] > 0.0f ? sum : 0.0f;
    }
  }

  DEVICE void linear_backward() const {
#pragma unroll 1
    for (u32 i = thread; i < 2 * LINEAR; i += THREADS) {
      const u32 net = i / LINEAR, own = i % LINEAR;
      const u32 last = own - (FOURTH - THIRD), output = last / LAST_UNIT;
      float sum = s.linear_gradients[i];
#pragma unroll
      for (u32 row = 0; row < ROWS; ++row) {
        if (own < FOURTH - THIRD) {
          sum =
              fmaf(s.hidden_grads[net][row][own / UNIT], s.second[net][row].value[own % UNIT], sum);
        } else {
          const float grad = s.grads[net][row][output / 2];
          sum = fmaf(output % 2 ? grad : -grad, s.hidden[net][row][last % LAST_UNIT], sum);
        }
      }
      s.linear_gradients[i] = sum;
    }
    const u32 net = thread / (ROWS * TAPS), row = thread / TAPS % ROWS, input = thread % TAPS;
    if (net >= 2) return;
    float sum = 0.0f;
    for (u32 unit = 0; unit < HIDDEN; ++unit) {
      sum =
          fmaf(s.parameters[net][THIRD + unit * UNIT + input], s.hidden_grads[net][row][unit], sum);
    }
    s.second_grads[net][row][input] = s.second[net][row].value[input] > 0.0f ? sum : 0.0f;
  }

  // A thread for each pixel of the first layer's output.
  DEVICE void second_backward() const {
    for (u32 i = thread; i < 2 * ROWS * PLANE; i += THREADS) {
      const u32 net = i / (ROWS * PLANE), row = i / PLANE % ROWS, pixel = i % PLANE;
      float sums[3] = {};
      second_input_gradient(s.parameters[net] + SECOND, s.second_grads[net][row],
                            s.second[net][row].winner, pixel / POOLED, pixel % POOLED, sums);
#pragma unroll
      for (u32 c = 0; c < 3; ++c) {
        const bool active = s.first[net][row].value[c * PLANE + pixel] > 0.0f;
        if constexpr (FirstLayer::HAS_GRADIENT) {
          const u32 winner = s.first[net][row].winner[c * PLANE + pixel];
          FirstLayer::put_grad(s.spare, row, 3 * net + c, pixel, active ? sums[c] : 0.0f, winner);
        } else {
          s.spare[(i / PLANE * 3 + c) * PLANE + pixel] = active ? sums[c] : 0.0f;
        }
      }
    }
  }

  // For the convolutions' gradients, a warp has one filter of one net, and one of the rows.
  struct FilterWarp {
    u32 warp, net, row, f;
  };
  DEVICE FilterWarp filter_warp() const {
    const u32 warp = thread / WARP;
    return {warp, warp / (3 * ROWS), warp / 3 % ROWS, warp % 3};
  }

  DEVICE void run() {
    typename FirstLayer::Gradient of_first;
    FilterGradient of_second;
    prepare();
    for (u32 first = blockIdx.x % a.slices * ROWS; first < a.rows; first += a.slices * ROWS) {
      // This adds nothing. But the compiler can no longer work out every layer's indices before
      // the loop, and spill them.
      thread = threadIdx.x + (first >> 31);
      const auto [warp, net, row, f] = filter_warp();
      stage(first);
      __syncthreads();
      first_layer();
      __syncthreads();
      second_layer();
      __syncthreads();
      third_layer();
      __syncthreads();
      fourth_layer(first);
      if (a.scoring) continue;
      if (warp == 0) loss(first);
      __syncthreads();
      linear_backward();
      __syncthreads();
      second_backward();
      if (net < 2) {
        const float* x = s.first[net][row].value;
        of_second.add<5>(thread, s.second_grads[net][row] + 25 * f,
                         s.second[net][row].winner + 25 * f,
                         [&](u32 c, u32 u, u32 v) { return x[c * PLANE + u * POOLED + v]; });
      }
      __syncthreads();
      if constexpr (FirstLayer::HAS_GRADIENT) {
        s.layer.add_gradient(thread, s.spare, of_first);
      } else if (net < 2) {
        of_first.template add<POOLED>(
            thread, s.spare + warp * PLANE, s.first[net][row].winner + f * PLANE,
            [&, r = row](u32 c, u32 u, u32 v) { return s.layer.at(r, c, u, v); });
      }
      __syncthreads();
    }
    if (a.scoring) return;

    const auto [warp, net, row, f] = filter_warp();
    float* partial = a.partials + u64(blockIdx.x) * 2 * (PARAMETERS + 1);
    if constexpr (FirstLayer::HAS_GRADIENT) s.layer.store_gradient(thread, of_first);
    if (net < 2) {
      float* units = s.spare + (net * ROWS + row) * THIRD + f * UNIT;
      if constexpr (!FirstLayer::HAS_GRADIENT) of_first.store(units, a.scale, a.shift);
      of_second.store(units + SECOND, 1.0f, 0.0f);
    }
    if (thread < 2) {
      const float* rows = s.losses[thread];
      partial[thread * (PARAMETERS + 1) + PARAMETERS] =
          ROWS == 2 ? rows[0] + rows[ROWS - 1] : rows[0];
    }
    for (u32 i = thread; i < 2 * LINEAR; i += THREADS) {
      partial[i / LINEAR * (PARAMETERS + 1) + THIRD + i % LINEAR] = s.linear_gradients[i];
    }
    __syncthreads();
    for (u32 i = thread; i < 2 * THIRD; i += THREADS) {
      if constexpr (FirstLayer::HAS_GRADIENT) {
        if (const u32 own = i % THIRD; own < SECOND) {
          partial[i / THIRD * (PARAMETERS + 1) + own] =
              s.layer.gradient_of(i / THIRD * 3 + own / UNIT, own % UNIT, a.scale, a.shift);
          continue;
        }
      }
      const float* rows = s.spare + i / THIRD * ROWS * THIRD + i % THIRD;
      partial[i / THIRD * (PARAMETERS + 1) + i % THIRD] =
          ROWS == 2 ? rows[0] + rows[THIRD] : rows[0];
    }
  }
};

// src/ops/narrow_sweep/cuda.rs gives each variant KILOBYTES of shared memory.
template <class FirstLayer>
DEVICE void sweep(const NarrowArgs& a) {
  static_assert(FirstLayer::ROWS <= 2);
  const Net* nets = a.nets + blockIdx.x / a.slices * 2;
  Block<FirstLayer>{a, dynamic_shared<Shared<FirstLayer>>(), nets,
                    a.samples + u64(nets->group) * a.total + a.start, threadIdx.x}
      .run();
}

KERNEL(Plain::THREADS, 2) narrow_sweep_plain(NarrowArgs a) { sweep<Plain>(a); }
KERNEL(Tiled::THREADS, 2) narrow_sweep_tiled(NarrowArgs a) { sweep<Tiled>(a); }
#if __CUDA_ARCH__ >= 800
KERNEL(Mma::THREADS, 2) narrow_sweep_mma(NarrowArgs a) { sweep<Mma>(a); }
#endif

#if __CUDA_ARCH__ >= 700
KERNEL(TensorCores<F16>::THREADS, 2) narrow_sweep_tensor_f16(NarrowArgs a) {
  sweep<TensorCores<F16>>(a);
}
#if __CUDA_ARCH__ >= 800
KERNEL(TensorCores<Bf16>::THREADS, 2) narrow_sweep_tensor_bf16(NarrowArgs a) {
  sweep<TensorCores<Bf16>>(a);
}
KERNEL(TensorCores<Tf32>::THREADS, 2) narrow_sweep_tensor_tf32(NarrowArgs a) {
  sweep<TensorCores<Tf32>>(a);
}
#endif
#endif

// A thread for each parameter of each net, and one more for the loss.
KERNEL(256) narrow_update(NarrowArgs a) {
  constexpr u32 BLOCKS = (PARAMETERS + 1 + 255) / 256;
  const u32 net_index = blockIdx.x / BLOCKS, i = blockIdx.x % BLOCKS * 256 + threadIdx.x;
  const Net& net = a.nets[net_index];
  if (net.role == ABSENT || !(net.has(i) || (i == PARAMETERS && net.role != SECOND_NET))) return;
  const float* partial =
      a.partials + (u64(net_index / 2) * a.slices * 2 + net_index % 2) * (PARAMETERS + 1);
  float sum = 0.0f;
  for (u32 slice = 0; slice < a.slices; ++slice) sum += partial[slice * 2 * (PARAMETERS + 1) + i];
  if (i == PARAMETERS) {
    *net.total += sum;
    return;
  }
  const u32 at = net.place(i);
  net.parameters[at] = net.optimizer.apply(*a.rate, at, net.parameters[at], sum);
}
