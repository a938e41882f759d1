// One training step of the cloud LeNet, in two launches:
//
//   image 28x28 -> 5x5 conv, ReLU, 2x2 pool: 6x12x12 -> the same again: 16x4x4
//               -> linear, ReLU: 120 -> linear, ReLU: 84 -> linear: classes -> cross entropy
//
// The autograd takes 28 launches for this, which cost more than its arithmetic, and sends every
// activation through global memory. In `lenet_step` a thread block takes one image through both
// passes in shared memory, and leaves a record. `lenet_update` adds the records up in a fixed
// order, and steps the optimiser.
//
// Pooling leaves a gradient on at most one output in four, and the convolutions' backward passes
// visit only those. That halves the multiply-adds of a step.
#include "optimizer.cuh"

constexpr u32 WINDOW = 5, TAPS = WINDOW * WINDOW, MOST_CLASSES = 16;
constexpr u32 SIDE0 = 28, FILTERS1 = 6, SIDE1 = 12, FILTERS2 = 16, SIDE2 = 4;
constexpr u32 PIXELS1 = SIDE1 * SIDE1, PIXELS2 = SIDE2 * SIDE2;
constexpr u32 UNITS0 = FILTERS2 * PIXELS2, UNITS1 = 120, UNITS2 = 84;
constexpr u32 THREADS = 512, WARPS = THREADS / WARP;
// From one channel of the first layer's output to the next. At -5 modulo 32, five neighbouring
// pixels in all six channels lie in 30 different banks.
constexpr u32 PLANE = 155, PLANES = 920;
static_assert(WARPS == FILTERS2 && PLANES >= (FILTERS1 - 1) * PLANE + PIXELS1 && PLANES % 4 == 0);

// What one image leaves for the update: the convolutions' gradients, and both factors of the linear
// layers'. The padding stays zero. `Record` in src/ops/lenet_step/cuda.rs has the same fields.
struct Record {
  float conv1_weights[152], conv1_bias[8], conv2_weights[FILTERS2 * FILTERS1 * TAPS],
      conv2_bias[16];
  float x0[UNITS0], x1[UNITS1], x2[UNITS2];
  float dz1[UNITS1], dz2[UNITS2], dz3[MOST_CLASSES];
  float one, loss, unused[6];
};

// Where in a record four neighbouring parameters find their gradient, as a vector times a factor.
struct Term {
  u32 vector, factor;
};

struct LenetArgs {
  Inputs inputs;
  Optimizer optimizer;
  float* parameters;
  const Sample* samples;  // [rows]
  const Rate* rate;
  Record* records;    // [rows]
  const Term* terms;  // [count / 4]
  float* total;       // the summed loss is added here
  u32 starts[10];     // of each layer's weights and biases among the parameters
  u32 count, rows, classes;
  float scale, shift;
};

// A pooled output's gradient, and the corner of the window that won, as an offset into the input.
struct alignas(8) Winner {
  float grad;
  u32 corner;
};

// The arrays of gradients have a part for each warp, and the next phase adds the parts up in order.
// The unions let it all fit in the 99 KB of sm_86.
struct Shared {
  float image[SIDE0 * SIDE0], pooled1[PLANES];
  // Two filters side by side. The padding puts the pairs that a warp reads in different banks.
  float2 weights1[FILTERS1 / 2][TAPS], weights2[FILTERS2 / 2][FILTERS1 * TAPS + 1];
  Winner winners1[PIXELS1][FILTERS1], winners2[FILTERS2][PIXELS2];
  union {
    float4 conv2_parts[3][UNITS0];
    float dx0[15][UNITS0], conv1_grads[WARPS][FILTERS1][TAPS + 1];
  };
  union alignas(16) {
    struct {
      float x0[UNITS0], x1[UNITS1], x2[UNITS2], logits[MOST_CLASSES];
      float dx2[2][UNITS2], dx1[11][UNITS1];
    };
    float dpooled1[WARPS][PLANES];
  };
};
static_assert(sizeof(Shared) <= 98 << 10, "cuda.rs gives a thread block this much");

// Adds one input channel to a pooling square's four outputs, for two filters. The four windows
// overlap, so 36 inputs serve 200 products.
template <u32 PITCH>
DEVICE void convolve(const float* corner, const float2* weights, float2 (&sum)[4]) {
  float in[WINDOW + 1][WINDOW + 1];
#pragma unroll
  for (u32 i = 0; i < 36; ++i) in[i / 6][i % 6] = corner[i / 6 * PITCH + i % 6];
#pragma unroll
  for (u32 tap = 0; tap < TAPS; ++tap) {
    const float2 w = weights[tap];
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const float x = in[tap / WINDOW + i / 2][tap % WINDOW + i % 2];
      sum[i] = {fmaf(w.x, x, sum[i].x), fmaf(w.y, x, sum[i].y)};
    }
  }
}

// NaN stays NaN, so that a diverging net shows in its loss.
DEVICE float relu(float z) { return z < 0.0f ? 0.0f : z; }

// Pools a square whose windows start at `corner`. The first of equal outputs wins. Until the
// backward pass, the winner's gradient holds ReLU's derivative.
template <u32 PITCH>
DEVICE float pool(float4 z, float bias, u32 corner, Winner& winner) {
  const float others[3] = {z.y, z.z, z.w};
  float best = z.x;
  u32 offset = 0;
#pragma unroll
  for (u32 i = 1; i < 4; ++i) {
    if (others[i - 1] > best) best = others[i - 1], offset = i / 2 * PITCH + i % 2;
  }
  best += bias;
  winner = {best > 0.0f ? 1.0f : 0.0f, corner + offset};
  return relu(best);
}

// A linear layer. A warp takes 8 outputs, and a lane 4 of every 128 inputs. Making one starts to
// load its weights, so do that before the barrier that its inputs wait for.
template <u32 INPUTS>
struct Linear {
  static constexpr u32 EACH = 8, VECTORS = (INPUTS + 127) / 128;
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const u32 outputs, output = threadIdx.x / 4;  // the one that this lane ends with
  const bool is_busy = warp * EACH < outputs;
  float4 w[EACH][VECTORS];

  // A lane past the last input takes the first four again, and so does a row past the last output.
  DEVICE u32 input() const { return 4 * lane < INPUTS ? 4 * lane : 0; }

  DEVICE Linear(const float* weights, u32 outputs) : outputs(outputs) {
    if (!is_busy) return;
#pragma unroll
    for (u32 i = 0; i < EACH; ++i) {
      const float* row = weights + min(warp * EACH + i, outputs - 1) * INPUTS + input();
#pragma unroll
      for (u32 v = 0; v < VECTORS; ++v)
        w[i][v] = __ldg(reinterpret_cast<const float4*>(row + 128 * v));
    }
  }

  // Whether this lane is the one that writes its output.
  DEVICE bool writes() const { return lane % 4 == 0 && output < outputs; }

  // Halves the sums that a lane holds, by giving one half to the lane `apart` from it.
  template <u32 KEPT>
  DEVICE void fold(float (&sum)[EACH], u32 apart) const {
    const bool upper = lane & apart;
#pragma unroll
    for (u32 i = 0; i < KEPT; ++i) {
      const float kept = upper ? sum[i + KEPT] : sum[i], given = upper ? sum[i] : sum[i + KEPT];
      sum[i] = kept + __shfl_xor_sync(ALL_LANES, given, apart);
    }
  }

  DEVICE static float sum_of_four_lanes(float value) {
    value += __shfl_xor_sync(ALL_LANES, value, 2);
    return value + __shfl_xor_sync(ALL_LANES, value, 1);
  }

  DEVICE float forward(const float* x, const float* bias) const {
    if (!is_busy) return 0.0f;
    const float own_bias = bias[min(output, outputs - 1)];
    float sum[EACH] = {};
#pragma unroll
    for (u32 v = 0; v < VECTORS; ++v) {
      const float4 in = 4 * lane < INPUTS ? load4(x + 4 * lane + 128 * v) : float4{};
#pragma unroll
      for (u32 i = 0; i < EACH; ++i) {
        const float4 own = w[i][v];
        sum[i] = fmaf(own.w, in.w, fmaf(own.z, in.z, fmaf(own.y, in.y, fmaf(own.x, in.x, sum[i]))));
      }
    }
    fold<4>(sum, 16);
    fold<2>(sum, 8);
    fold<1>(sum, 4);
    return sum_of_four_lanes(sum[0]) + own_bias;
  }

  // The gradient of this lane's output before its ReLU, from the parts that the layer above left.
  template <u32 PARTS, u32 OUTPUTS>
  DEVICE float gather(const float (&parts)[PARTS][OUTPUTS], u32 used, float z) const {
    float sum = 0.0f;
#pragma unroll
    for (u32 i = 0; i < PARTS; i += 4) {
      if (i + lane % 4 < used && output < OUTPUTS) sum += parts[i + lane % 4][output];
    }
    sum = sum_of_four_lanes(sum);
    return z > 0.0f ? sum : 0.0f;
  }

  // Writes this warp's part of the inputs' gradient. `dz` is 0 past the last output.
  DEVICE void backward(float dz, float (*parts)[INPUTS]) const {
    if (!is_busy) return;
    float4 sum[VECTORS] = {};
#pragma unroll
    for (u32 i = 0; i < EACH; ++i) {
      const float g = __shfl_sync(ALL_LANES, dz, 4 * i);
#pragma unroll
      for (u32 v = 0; v < VECTORS; ++v) {
        const float4 own = w[i][v], s = sum[v];
        sum[v] = {fmaf(g, own.x, s.x), fmaf(g, own.y, s.y), fmaf(g, own.z, s.z),
                  fmaf(g, own.w, s.w)};
      }
    }
#pragma unroll
    for (u32 v = 0; v < VECTORS; ++v) {
      if (4 * lane < INPUTS) store4(parts[warp] + 4 * lane + 128 * v, sum[v]);
    }
  }
};

struct Step {
  const LenetArgs& a;
  Shared& s = *reinterpret_cast<Shared*>(dynamic_shared());
  Record& record = a.records[blockIdx.x];
  const Sample sample = a.samples[blockIdx.x];
  const u32 thread = threadIdx.x, lane = thread % WARP, warp = thread / WARP;

  DEVICE const float* weights(u32 layer) const { return a.parameters + a.starts[2 * layer]; }
  DEVICE const float* bias(u32 layer) const { return a.parameters + a.starts[2 * layer + 1]; }

  DEVICE void load() const {
    if (thread < SIDE0 * SIDE0 / 4) {
      const u32 word = a.inputs.words[u64(sample.row) * a.inputs.pitch + thread];
      const auto pixel = [&](u32 i) { return fmaf(float(word >> 8 * i & 0xff), a.scale, a.shift); };
      store4(s.image + 4 * thread, {pixel(0), pixel(1), pixel(2), pixel(3)});
    }
    if (warp < FILTERS1 && lane < TAPS) {
      (&s.weights1[warp / 2][lane].x)[warp % 2] = weights(0)[warp * TAPS + lane];
    }
#pragma unroll
    for (u32 i = 0; i < FILTERS1 * TAPS; i += WARP) {
      if (i + lane >= FILTERS1 * TAPS) break;
      (&s.weights2[warp / 2][i + lane].x)[warp % 2] = weights(1)[warp * FILTERS1 * TAPS + i + lane];
    }
  }

  // A thread takes one pooling square of two filters.
  DEVICE void conv1() const {
    if (thread >= PIXELS1 * FILTERS1 / 2) return;
    const u32 pixel = thread / 3, pair = thread % 3;
    const u32 corner = pixel / SIDE1 * 2 * SIDE0 + pixel % SIDE1 * 2;
    const float2 b = reinterpret_cast<const float2*>(bias(0))[pair];
    float2 z[4] = {};
    convolve<SIDE0>(s.image + corner, s.weights1[pair], z);
    float* out = s.pooled1 + 2 * pair * PLANE + pixel;
    Winner* winners = s.winners1[pixel] + 2 * pair;
    out[0] = pool<SIDE0>({z[0].x, z[1].x, z[2].x, z[3].x}, b.x, corner, winners[0]);
    out[PLANE] = pool<SIDE0>({z[0].y, z[1].y, z[2].y, z[3].y}, b.y, corner, winners[1]);
  }

  DEVICE static u32 corner2(u32 pixel) { return pixel / SIDE2 * 2 * SIDE1 + pixel % SIDE2 * 2; }

  // The same, but over two of the six channels, so that twelve warps have work.
  DEVICE void conv2() const {
    if (thread >= 3 * UNITS0 / 2) return;
    const u32 pixel = thread % PIXELS2, pair = thread / PIXELS2 % 8, part = thread / (UNITS0 / 2);
    float2 z[4] = {};
#pragma unroll 1
    for (u32 c = 2 * part; c < 2 * part + 2; ++c) {
      convolve<SIDE1>(s.pooled1 + c * PLANE + corner2(pixel), s.weights2[pair] + c * TAPS, z);
    }
    float4* out = s.conv2_parts[part] + 2 * pair * PIXELS2 + pixel;
    out[0] = {z[0].x, z[1].x, z[2].x, z[3].x};
    out[PIXELS2] = {z[0].y, z[1].y, z[2].y, z[3].y};
  }

  DEVICE void pool2() const {
    if (thread >= UNITS0) return;
    const float4 p = s.conv2_parts[0][thread], q = s.conv2_parts[1][thread],
                 r = s.conv2_parts[2][thread];
    const float4 z = {p.x + q.x + r.x, p.y + q.y + r.y, p.z + q.z + r.z, p.w + q.w + r.w};
    const u32 filter = thread / PIXELS2, pixel = thread % PIXELS2;
    record.x0[thread] = s.x0[thread] =
        pool<SIDE1>(z, bias(1)[filter], corner2(pixel), s.winners2[filter][pixel]);
  }

  // The gradient of the batch's mean loss by the logit of class `thread` / 4. Both warps of the
  // last layer work out the softmax, which saves a barrier.
  DEVICE float cross_entropy() const {
    const float z = s.logits[min(lane, a.classes - 1)];
    float top = z;
#pragma unroll
    for (u32 apart = WARP / 2; apart > 0; apart /= 2) {
      top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, apart));
    }
    const float e = lane < a.classes ? expf(z - top) : 0.0f, sum = warp_sum(e);
    if (thread == sample.answer) record.loss = logf(sum) + (top - z), record.one = 1.0f;
    const float dz = (e / sum - float(lane == sample.answer)) / a.rows;
    return __shfl_sync(ALL_LANES, lane < a.classes ? dz : 0.0f, thread / 4);
  }

  // From the pooled outputs to their gradient, which ends in parts in `dx0`.
  DEVICE void linear_layers() const {
    float z1, z2;
    {
      const Linear<UNITS0> first(weights(2), UNITS1);
      __syncthreads();
      pool2();
      __syncthreads();
      z1 = first.forward(s.x0, bias(2));
      if (first.writes()) record.x1[first.output] = s.x1[first.output] = relu(z1);
    }
    {
      const Linear<UNITS1> second(weights(3), UNITS2);
      const Linear<UNITS2> third(weights(4), a.classes);
      __syncthreads();
      z2 = second.forward(s.x1, bias(3));
      if (second.writes()) record.x2[second.output] = s.x2[second.output] = relu(z2);
      __syncthreads();
      const float logit = third.forward(s.x2, bias(4));
      if (third.writes()) s.logits[third.output] = logit;
      __syncthreads();
      if (third.is_busy) {
        const float dz = cross_entropy();
        if (third.writes()) record.dz3[third.output] = dz;
        third.backward(dz, s.dx2);
      }
      __syncthreads();
      const float dz = second.gather(s.dx2, (a.classes + 7) / 8, z2);
      if (second.writes()) record.dz2[second.output] = dz;
      second.backward(dz, s.dx1);
    }
    const Linear<UNITS0> first(weights(2), UNITS1);
    __syncthreads();
    const float dz = first.gather(s.dx1, 11, z1);
    if (first.writes()) record.dz1[first.output] = dz;
    first.backward(dz, s.dx0);
  }

  // A warp takes one filter, and a lane one column of its window in one channel. Each winner adds
  // to the filter's gradient, and to the warp's own copy of the input's gradient.
  DEVICE void conv2_backward() const {
#pragma unroll
    for (u32 i = 0; i < PLANES; i += 4 * WARP) {
      if (i + 4 * lane < PLANES) store4(s.dpooled1[warp] + i + 4 * lane, {});
    }
    __syncwarp();
    const Winner own = s.winners2[warp][lane % PIXELS2];
    float sum = 0.0f;
#pragma unroll
    for (u32 part = 0; part < 15; ++part) sum += s.dx0[part][warp * PIXELS2 + lane % PIXELS2];
    const float grad = lane < PIXELS2 && own.grad != 0.0f ? sum : 0.0f, bias_grad = warp_sum(grad);
    if (lane == 0) record.conv2_bias[warp] = bias_grad;

    const bool is_busy = lane < FILTERS1 * WINDOW;
    const u32 channel = is_busy ? lane / WINDOW : 0, tap = channel * TAPS + lane % WINDOW;
    const u32 start = channel * PLANE + lane % WINDOW;
    float w[WINDOW], dw[WINDOW] = {};
#pragma unroll
    for (u32 y = 0; y < WINDOW; ++y) w[y] = (&s.weights2[warp / 2][tap + y * WINDOW].x)[warp % 2];
    for (u32 left = __ballot_sync(ALL_LANES, grad != 0.0f); left != 0; left &= left - 1) {
      const u32 pixel = __ffs(left) - 1, at = start + __shfl_sync(ALL_LANES, own.corner, pixel);
      const float g = __shfl_sync(ALL_LANES, grad, pixel);
      if (is_busy) {
        float* dx = s.dpooled1[warp] + at;
#pragma unroll
        for (u32 y = 0; y < WINDOW; ++y) {
          dw[y] = fmaf(g, s.pooled1[at + y * SIDE1], dw[y]);
          dx[y * SIDE1] = fmaf(g, w[y], dx[y * SIDE1]);
        }
      }
      __syncwarp();
    }
    if (!is_busy) return;
#pragma unroll
    for (u32 y = 0; y < WINDOW; ++y) {
      record.conv2_weights[warp * FILTERS1 * TAPS + tap + y * WINDOW] = dw[y];
    }
  }

  // A warp takes nine pixels, and first adds up their gradients. A lane then takes one column of
  // one filter's window.
  DEVICE void conv1_backward() const {
    constexpr u32 EACH = PIXELS1 / WARPS;
    if (lane < EACH * FILTERS1 / 2) {
      const u32 pixel = warp * EACH + lane % EACH;
#pragma unroll
      for (u32 i = 0; i < 2; ++i) {
        const u32 filter = lane / EACH * 2 + i;
        float sum = 0.0f;
#pragma unroll
        for (u32 part = 0; part < WARPS; ++part) sum += s.dpooled1[part][filter * PLANE + pixel];
        float& grad = s.winners1[pixel][filter].grad;
        if (grad != 0.0f) grad = sum;
      }
    }
    __syncwarp();
    if (lane >= FILTERS1 * WINDOW) return;
    const u32 filter = lane / WINDOW, x = lane % WINDOW;
    float dw[WINDOW] = {}, db = 0.0f;
#pragma unroll
    for (u32 i = 0; i < EACH; ++i) {
      const Winner winner = s.winners1[warp * EACH + i][filter];
      db += winner.grad;
#pragma unroll
      for (u32 y = 0; y < WINDOW; ++y) {
        dw[y] = fmaf(winner.grad, s.image[winner.corner + x + y * SIDE0], dw[y]);
      }
    }
#pragma unroll
    for (u32 y = 0; y < WINDOW; ++y) s.conv1_grads[warp][filter][y * WINDOW + x] = dw[y];
    if (x == 0) s.conv1_grads[warp][filter][TAPS] = db;
  }

  DEVICE void record_conv1() const {
    if (warp >= FILTERS1 || lane > TAPS) return;
    float sum = 0.0f;
#pragma unroll
    for (u32 part = 0; part < WARPS; ++part) sum += s.conv1_grads[part][warp][lane];
    (lane < TAPS ? record.conv1_weights[warp * TAPS + lane] : record.conv1_bias[warp]) = sum;
  }
};

KERNEL(THREADS) lenet_step(LenetArgs a) {
  const Step step{a};
  step.load();
  __syncthreads();
  step.conv1();
  __syncthreads();
  step.conv2();
  step.linear_layers();
  __syncthreads();
  step.conv2_backward();
  __syncthreads();
  step.conv1_backward();
  __syncthreads();
  step.record_conv1();
}

// Four lanes take four parameters. Each adds up every fourth record, and ends with one parameter.
KERNEL(256) lenet_update(LenetArgs a) {
  const u32 index = blockIdx.x * 256 + threadIdx.x, part = index % 4;
  const Term term = a.terms[min(index, a.count - 1) / 4];
  const float* records = reinterpret_cast<const float*>(a.records + part);
  const float *vector = records + term.vector, *factor = records + term.factor;
  constexpr u32 STRIDE = 4 * sizeof(Record) / sizeof(float), TOGETHER = 8;
  float4 sum = {};
  const auto add = [&](u32 i) {
    const float4 v = __ldg(reinterpret_cast<const float4*>(vector + i * STRIDE));
    const float f = __ldg(factor + i * STRIDE);
    sum = {fmaf(f, v.x, sum.x), fmaf(f, v.y, sum.y), fmaf(f, v.z, sum.z), fmaf(f, v.w, sum.w)};
  };
  u32 row = part;
  for (; row + 4 * (TOGETHER - 1) < a.rows; row += 4 * TOGETHER) {
#pragma unroll
    for (u32 i = 0; i < TOGETHER; ++i) add(i);
    vector += TOGETHER * STRIDE, factor += TOGETHER * STRIDE;
  }
  for (u32 i = 0; row + 4 * i < a.rows; ++i) add(i);

  const bool upper = part & 2, odd = part & 1;
  const float p = (upper ? sum.z : sum.x) + __shfl_xor_sync(ALL_LANES, upper ? sum.x : sum.z, 2);
  const float q = (upper ? sum.w : sum.y) + __shfl_xor_sync(ALL_LANES, upper ? sum.y : sum.w, 2);
  const float gradient = (odd ? q : p) + __shfl_xor_sync(ALL_LANES, odd ? p : q, 1);
  if (index < a.count) {
    a.parameters[index] = a.optimizer.apply(*a.rate, index, a.parameters[index], gradient);
  }

  if (index >= WARP) return;
  float loss = 0.0f;
  for (row = index; row < a.rows; row += WARP) loss += a.records[row].loss;
  loss = warp_sum(loss);
  if (index == 0) *a.total += loss;
}
