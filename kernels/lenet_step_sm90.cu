// The LeNet step (lenet.cuh) on a whole H100, with launches that overlap.
//
// With a block for each image, a batch of 64 leaves half of the card idle. Here a cluster of two
// blocks takes an image, and they trade values three times:
//
//   conv 1       each has 3 of the 6 filters, and sends its pooled outputs to both
//   conv 2       each has 8 of the 16 filters, and so 128 of the first linear layer's 256 inputs
//   linear 1     each sends its part of the 120 sums to both
//   linear 2, 3  both do all of these small layers, the loss, and the way back to their inputs
//   conv 2 back  each sends its filters' part of the gradient of the other's 3 channels
//
// A block so reads only half of the largest layer's weights, and keeps them for the backward pass.
// Both launches start while the one before still runs, and first load what that does not write.
#include "hopper.cuh"
#include "lenet.cuh"

constexpr u32 OWN1 = FILTERS1 / 2, OWN2 = FILTERS2 / 2, OWN_UNITS = UNITS0 / 2;
// A warp's pixels in the first layer, for each of which it has a lane in each of the block's
// filters.
constexpr u32 EACH = PIXELS1 / WARPS;
// At 5 modulo 32, a window's 25 pixels lie in different banks.
constexpr u32 SKEWED_SIDE = 37;

struct PairShared {
  float image[SIDE0 * SIDE0], skewed_image[SIDE0 * SKEWED_SIDE], pooled1[PLANES];
  float weights1[OWN1 * TAPS];
  float2 weights2[OWN2 / 2][FILTERS1 * TAPS + 1];
  float4 conv2_parts[FILTERS1][OWN_UNITS];
  Winner winners2[OWN2][PIXELS2];
  alignas(16) float weights5[MOST_CLASSES * UNITS2];
  alignas(16) float x0[OWN_UNITS], z1_parts[2][UNITS1], x2[UNITS2], logits[MOST_CLASSES];
  alignas(16) float dz3[MOST_CLASSES], dx1[11][UNITS1], dx0[WARPS][OWN_UNITS + PIXELS2],
      dpooled1[OWN2][PLANES];
  float one, others_dpooled1[WARPS][WARP], conv1_grads[WARPS][OWN1][TAPS + 1];
  Mbarrier pooled, summed, returned;
};

struct Pair {
  const LenetArgs& a;
  PairShared& s = dynamic_shared<PairShared>();
  const u32 thread = threadIdx.x, lane = thread % WARP, warp = thread / WARP, rank = blockIdx.x % 2;
  Record& record = a.records[blockIdx.x / 2];
  const Sample sample = a.samples[blockIdx.x / 2];
  // This thread's output of the first layer. The last five lanes repeat others, and keep nothing.
  const bool has_pixel = lane < EACH * OWN1;
  const u32 filter1 = (lane >= EACH) + (lane >= 2 * EACH),
            pixel1 = warp * EACH + min(lane - EACH * filter1, EACH - 1);
  Winner winner1;
  float biases[5];

  DEVICE const float* weights(u32 layer) const { return a.parameters + a.starts[2 * layer]; }

  // All of this overlaps the last step's update.
  DEVICE void start() const {
    if (thread == 0) {
      s.one = 1.0f;
      s.pooled.init(), s.summed.init(), s.returned.init();
      s.pooled.expect(sizeof(float[FILTERS1][PIXELS1]));
      s.summed.expect(sizeof s.z1_parts);
      s.returned.expect(sizeof(float[OWN1][PIXELS1]));
    }
    cluster_arrive();
    for (u32 i = 4 * thread; i < OWN2 * PLANES; i += 4 * THREADS) store4(s.dpooled1[0] + i, {});
    if (thread >= SIDE0 * SIDE0 / 4) return;
    const float4 four = scaled_pixels(a, sample, thread);
    store4(s.image + 4 * thread, four);
    float* const skewed =
        s.skewed_image + 4 * thread + thread / (SIDE0 / 4) * (SKEWED_SIDE - SIDE0);
    skewed[0] = four.x, skewed[1] = four.y, skewed[2] = four.z, skewed[3] = four.w;
  }

  // Each thread reads the biases that it will add now, so that no layer waits for one.
  DEVICE void load_weights() {
    const auto read = [&](u32 start, u32 at) {
      return __ldcg(a.parameters + (a.starts[start] + at));
    };
    biases[0] = read(1, rank * OWN1 + filter1);
    biases[1] = read(3, rank * OWN2 + thread / PIXELS2 % OWN2);
    biases[2] = read(5, min(thread / 4, UNITS1 - 1));
    biases[3] = read(7, min(thread / 4, UNITS2 - 1));
    biases[4] = read(9, min(thread / 4, a.classes - 1));
    constexpr u32 ROW = FILTERS1 * TAPS;
    const u32 last = THREADS - 1 - thread;
    float second[5], first;
    float4 fifth;
    const float* const filter = weights(1) + ((rank * OWN2 + warp) * ROW + lane);
    const auto has = [&](u32 i) { return warp < OWN2 && (i < 4 || lane < ROW % WARP); };
#pragma unroll
    for (u32 i = 0; i < 5; ++i) {
      if (has(i)) second[i] = __ldcg(filter + i * WARP);
    }
    if (last < OWN1 * TAPS) first = read(0, rank * OWN1 * TAPS + last);
    if (last < a.classes * UNITS2 / 4)
      fifth = __ldcg(reinterpret_cast<const float4*>(weights(4)) + last);
#pragma unroll
    for (u32 i = 0; i < 5; ++i) {
      if (has(i)) (&s.weights2[warp / 2][lane].x + warp % 2)[2 * i * WARP] = second[i];
    }
    if (last < OWN1 * TAPS) s.weights1[last] = first;
    if (last < a.classes * UNITS2 / 4) store4(s.weights5 + 4 * last, fifth);
  }

  // A thread takes one pooling square of one filter.
  DEVICE void conv1() {
    const u32 line = __umulhi(pixel1, ~0u / SIDE1 + 1), down = 2 * line,
              across = 2 * (pixel1 - line * SIDE1);
    const float2* const corner = reinterpret_cast<const float2*>(s.image + down * SIDE0 + across);
    float in[WINDOW + 1][WINDOW + 1], z[4] = {};
#pragma unroll
    for (u32 i = 0; i < 18; ++i) {
      const float2 two = corner[i / 3 * (SIDE0 / 2) + i % 3];
      in[i / 3][i % 3 * 2] = two.x, in[i / 3][i % 3 * 2 + 1] = two.y;
    }
#pragma unroll
    for (u32 tap = 0; tap < TAPS; ++tap) {
      const float w = s.weights1[filter1 * TAPS + tap];
#pragma unroll
      for (u32 i = 0; i < 4; ++i)
        z[i] = fmaf(w, in[tap / WINDOW + i / 2][tap % WINDOW + i % 2], z[i]);
    }
    const float x = pool<SKEWED_SIDE>({z[0], z[1], z[2], z[3]}, biases[0],
                                      down * SKEWED_SIDE + across, winner1);
    const float* const to = s.pooled1 + (rank * OWN1 + filter1) * PLANE + pixel1;
    cluster_wait();
    if (has_pixel) s.pooled.send(rank ^ 1, to, x), s.pooled.send(rank, to, x);
  }

  // A thread takes one pooling square of two filters, in one channel.
  DEVICE void conv2() const {
    s.pooled.wait(0);
    if (thread >= FILTERS1 * OWN_UNITS / 2) return;
    const u32 pixel = thread % PIXELS2, pair = thread / PIXELS2 % 4,
              channel = thread / (OWN_UNITS / 2);
    float2 z[4] = {};
    convolve<SIDE1>(s.pooled1 + channel * PLANE + corner2(pixel), s.weights2[pair] + channel * TAPS,
                    z);
    float4* const out = s.conv2_parts[channel] + 2 * pair * PIXELS2 + pixel;
    out[0] = {z[0].x, z[1].x, z[2].x, z[3].x};
    out[PIXELS2] = {z[0].y, z[1].y, z[2].y, z[3].y};
  }

  DEVICE void pool2() const {
    if (thread >= OWN_UNITS) return;
    float4 z = s.conv2_parts[0][thread];
#pragma unroll
    for (u32 channel = 1; channel < FILTERS1; ++channel) {
      const float4 part = s.conv2_parts[channel][thread];
      z = {z.x + part.x, z.y + part.y, z.z + part.z, z.w + part.w};
    }
    const u32 pixel = thread % PIXELS2;
    record.x0[rank * OWN_UNITS + thread] = s.x0[thread] =
        pool<SIDE1>(z, biases[1], corner2(pixel), s.winners2[thread / PIXELS2][pixel]);
  }

  // Four lanes take a class. This layer's weights are in shared memory, as the registers are full.
  DEVICE void last_layer() const {
    const u32 label = thread / 4;
    const float* const w = s.weights5 + min(label, a.classes - 1) * UNITS2;
    float sums[3] = {};
#pragma unroll
    for (u32 i = 0; i < UNITS2 / 4; ++i)
      sums[i % 3] = fmaf(w[4 * i + lane % 4], s.x2[4 * i + lane % 4], sums[i % 3]);
    const float logit = sum_of_four_lanes(sums[0] + sums[1] + sums[2]) + biases[4];
    const bool writes = lane % 4 == 0 && label < a.classes;
    if (writes) s.logits[label] = logit;
    barrier_sync<1>((a.classes + 7) / 8 * WARP);
    const float dz = cross_entropy(a, s.logits, sample.answer, rank == 0 ? &record : nullptr);
    if (writes) s.dz3[label] = dz;
    if (writes && rank == 0) record.dz3[label] = dz;
  }

  // From the second convolution to the gradient of its pooled outputs, which ends in parts in
  // `dx0`. The first block writes the records that both have.
  DEVICE void linear_layers() const {
    const Linear<OWN_UNITS, true, UNITS0> first(weights(2) + rank * OWN_UNITS, UNITS1);
    __syncthreads();
    pool2();
    const Linear<UNITS1, true> second(weights(3), UNITS2);
    __syncthreads();
    if (first.is_busy) {
      const float part = first.product(s.x0) + (rank == 0 ? biases[2] : 0.0f);
      if (lane % 4 < 2) s.summed.send(lane % 4, &s.z1_parts[rank][first.output], part);
    }
    s.summed.wait(0);
    const u32 own = min(first.output, UNITS1 - 1);
    const float z1 = s.z1_parts[0][own] + s.z1_parts[1][own];
    if (first.writes() && rank == 0) record.x1[own] = relu(z1);
    const auto x1 = [&](u32 at) {
      const float4 p = load4(s.z1_parts[0] + at), q = load4(s.z1_parts[1] + at);
      return float4{relu(p.x + q.x), relu(p.y + q.y), relu(p.z + q.z), relu(p.w + q.w)};
    };
    const float z2 = second.is_busy ? second.product_with(x1) + biases[3] : 0.0f;
    if (second.writes()) s.x2[second.output] = relu(z2);
    if (second.writes() && rank == 0) record.x2[second.output] = relu(z2);
    __syncthreads();
    if (warp * 8 < a.classes) last_layer();
    __syncthreads();
    float dx2 = 0.0f;
#pragma unroll
    for (u32 i = 0; i < MOST_CLASSES; i += 4) {
      const u32 label = i + lane % 4;
      if (label < a.classes && second.output < UNITS2)
        dx2 = fmaf(s.dz3[label], s.weights5[label * UNITS2 + second.output], dx2);
    }
    dx2 = sum_of_four_lanes(dx2);
    const float dz2 = z2 > 0.0f && second.output < UNITS2 ? dx2 : 0.0f;
    if (second.writes() && rank == 0) record.dz2[second.output] = dz2;
    second.backward(dz2, s.dx1);
    __syncthreads();
    const float dz1 = first.gather(s.dx1, 11, z1);
    if (first.writes() && rank == 0) record.dz1[own] = dz1;
    first.backward(dz1, s.dx0);
  }

  // Two warps take a filter, and a lane one column of its window in one channel. For each winner,
  // one warp adds to the filter's gradient, and the other to the filter's own copy of the input's.
  DEVICE void conv2_backward() const {
    const u32 filter = warp % OWN2, global_filter = rank * OWN2 + filter;
    const Winner own = s.winners2[filter][lane % PIXELS2];
    // Each half of the warp takes every other part. The last warp has left none.
    const float* const parts = s.dx0[lane / PIXELS2] + filter * PIXELS2 + lane % PIXELS2;
    float sum = lane < PIXELS2 ? parts[14 * (OWN_UNITS + PIXELS2)] : 0.0f;
#pragma unroll
    for (u32 part = 0; part < 14; part += 2) sum += parts[part * (OWN_UNITS + PIXELS2)];
    sum += shuffle_xor(sum, PIXELS2);
    const float grad = lane < PIXELS2 && own.grad != 0.0f ? sum : 0.0f;
    const bool is_busy = lane < FILTERS1 * WINDOW;
    const u32 channel = is_busy ? lane / WINDOW : 0, tap = channel * TAPS + lane % WINDOW;
    const u32 start = channel * PLANE + lane % WINDOW;
    const auto each_winner = [&](auto visit) {
      for (u32 left = __ballot_sync(ALL_LANES, grad != 0.0f); left != 0; left &= left - 1) {
        const u32 pixel = __ffs(left) - 1;
        visit(__shfl_sync(ALL_LANES, own.corner, pixel), shuffle(grad, pixel));
      }
    };
    float w[WINDOW] = {};
    if (warp < OWN2) {
#pragma unroll
      for (u32 y = 0; y < WINDOW; ++y)
        w[y] = (&s.weights2[filter / 2][tap + y * WINDOW].x)[filter % 2];
      return each_winner([&](u32 at, float g) {
        float* const dx = s.dpooled1[filter] + start + at;
#pragma unroll
        for (u32 y = 0; y < WINDOW && is_busy; ++y) dx[y * SIDE1] = fmaf(g, w[y], dx[y * SIDE1]);
        __syncwarp();
      });
    }
    each_winner([&](u32 at, float g) {
#pragma unroll
      for (u32 y = 0; y < WINDOW; ++y) w[y] = fmaf(g, (s.pooled1 + start)[at + y * SIDE1], w[y]);
    });
    const float bias_grad = warp_sum(grad);
    if (lane == 0) record.conv2_bias[global_filter] = bias_grad;
#pragma unroll
    for (u32 y = 0; y < WINDOW && is_busy; ++y)
      (record.conv2_weights + (global_filter * FILTERS1 * TAPS + tap))[y * WINDOW] = w[y];
  }

  // Each thread adds up its own output's gradient. Then a lane takes one tap of the three filters.
  DEVICE void conv1_backward() const {
    const auto part_for = [&](u32 owner) {
      float sums[2] = {};
#pragma unroll
      for (u32 i = 0; i < OWN2; ++i)
        sums[i % 2] += s.dpooled1[i][(owner * OWN1 + filter1) * PLANE + pixel1];
      return sums[0] + sums[1];
    };
    const float theirs = part_for(rank ^ 1);
    if (has_pixel) s.returned.send(rank ^ 1, &s.others_dpooled1[warp][lane], theirs);
    const float ours = part_for(rank);
    s.returned.wait(0);
    const float grad =
        has_pixel && winner1.grad != 0.0f ? ours + s.others_dpooled1[warp][lane] : 0.0f;
    // The lanes after the last tap have the bias, whose input is always 1.
    const u32 window = shared_address(
        lane < TAPS ? s.skewed_image + lane / WINDOW * SKEWED_SIDE + lane % WINDOW : &s.one);
    const u32 stride = lane < TAPS ? sizeof(float) : 0;
    float dw[OWN1] = {};
#pragma unroll
    for (u32 i = 0; i < EACH * OWN1; ++i) {
      float x;
      const u32 at = __shfl_sync(ALL_LANES, winner1.corner, i) * stride + window;
      asm volatile("ld.shared.f32 %0, [%1];" : "=f"(x) : "r"(at) : "memory");
      dw[i / EACH] = fmaf(shuffle(grad, i), x, dw[i / EACH]);
    }
#pragma unroll
    for (u32 filter = 0; filter < OWN1 && lane <= TAPS; ++filter)
      s.conv1_grads[warp][filter][lane] = dw[filter];
  }

  DEVICE void record_conv1() const {
    if (warp >= OWN1 || lane > TAPS) return;
    float sums[4] = {};
#pragma unroll
    for (u32 part = 0; part < WARPS; ++part) sums[part % 4] += s.conv1_grads[part][warp][lane];
    const u32 filter = rank * OWN1 + warp;
    (lane < TAPS ? record.conv1_weights[filter * TAPS + lane] : record.conv1_bias[filter]) =
        (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
};

// At 96 and 64 registers, a block of each launch fits on a multiprocessor at once.
KERNEL(THREADS + 128, 1) lenet_step_cluster(LenetArgs a) {
  Pair pair{a};
  pair.start();
  follow_previous_launch();
  pair.load_weights();
  __syncthreads();
  pair.conv1();
  pair.conv2();
  pair.linear_layers();
  __syncthreads();
  pair.conv2_backward();
  __syncthreads();
  pair.conv1_backward();
  __syncthreads();
  pair.record_conv1();
}

constexpr u32 UPDATE_THREADS = 7 * WARP;

// A warp takes a tile, so that a record's values are loaded once for 4 or 16 parameters. Lane
// (g, t) adds up every eighth record for columns 4 t to 4 t + 3. It ends with two parameters of
// row g / 2.
KERNEL(UPDATE_THREADS + WARP, 4) lenet_update_tiled(LenetArgs a) {
  const u32 lane = threadIdx.x % WARP, g = lane / 4, column = lane % 4 * 4 + g % 2 * 2;
  const UpdateTile tile = reinterpret_cast<const UpdateTile*>(
      a.terms)[(blockIdx.x * UPDATE_THREADS + threadIdx.x) / WARP];
  const bool has_parameters = g / 2 < tile.rows && column < tile.columns,
             is_adam = a.optimizer.first;
  const u32 at = tile.first + g / 2 * tile.pitch + column;
  const auto pair_of = [&](float* all) { return reinterpret_cast<float2*>(all + at); };
  const Rate rate = *a.rate;
  float2 w = {}, m = {}, v = {};
  if (has_parameters) w = __ldcg(pair_of(a.parameters));
  if (has_parameters && is_adam)
    m = __ldcg(pair_of(a.optimizer.first)), v = __ldcg(pair_of(a.optimizer.second));
  const bool has_loss = tile.rows == 0 && tile.columns != 0 && lane == 0;
  if (has_loss) w.x = __ldcg(a.total);
  follow_previous_launch();
  if (tile.columns == 0) return;

  float sums[16] = {};
  const u32 vector = tile.vector + (lane % 4 * 4 < tile.columns ? lane % 4 * 4 : 0);
  const float *vectors = reinterpret_cast<const float*>(a.records + g) + vector,
              *factors = reinterpret_cast<const float*>(a.records + g) + tile.factor;
  constexpr u32 STRIDE = 8 * sizeof(Record) / sizeof(float);
  const auto add = [&](auto& x, auto& dz) {
#pragma unroll
    for (u32 i = 0; i < sizeof x / sizeof x[0]; ++i, vectors += STRIDE, factors += STRIDE) {
      x[i] = __ldcg(reinterpret_cast<const float4*>(vectors)),
      dz[i] = __ldcg(reinterpret_cast<const float4*>(factors));
    }
#pragma unroll
    for (u32 i = 0; i < sizeof x / sizeof x[0] * 16; ++i) {
      sums[i % 16] = fmaf((&dz[i / 16].x)[i / 4 % 4], (&x[i / 16].x)[i % 4], sums[i % 16]);
    }
  };
  float4 eight[2][8], one[2][1];
  for (u32 turn = 0; turn < a.rows / 64; ++turn) add(eight[0], eight[1]);
#pragma unroll 1
  for (u32 row = a.rows / 64 * 64 + g; row < a.rows; row += 8) add(one[0], one[1]);
  fold<8>(sums, 16), fold<4>(sums, 8), fold<2>(sums, 4);
  if (has_loss) *a.total = w.x + sums[1];
  if (!has_parameters) return;
  const auto updated = [&](float weight, float sum, float& first, float& second) {
    const float gradient = fmaf(a.optimizer.decay, weight, sum);
    return is_adam ? adam(rate, weight, gradient, first, second)
                   : fmaf(-rate.step, gradient, weight);
  };
  *pair_of(a.parameters) = {updated(w.x, sums[0], m.x, v.x), updated(w.y, sums[1], m.y, v.y)};
  if (is_adam) *pair_of(a.optimizer.first) = m, *pair_of(a.optimizer.second) = v;
}
