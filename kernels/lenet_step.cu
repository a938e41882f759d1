// The LeNet step (lenet.cuh) with a thread block for each image.
//
// In `lenet_step` a block takes its image through both passes in shared memory, and leaves a
// record. `lenet_update` adds the records up in a fixed order, and steps the optimiser.
#include "lenet.cuh"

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

struct Step {
  const LenetArgs& a;
  Shared& s = dynamic_shared<Shared>();
  Record& record = a.records[blockIdx.x];
  const Sample sample = a.samples[blockIdx.x];
  const u32 thread = threadIdx.x, lane = thread % WARP, warp = thread / WARP;

  DEVICE const float* weights(u32 layer) const { return a.parameters + a.starts[2 * layer]; }
  DEVICE const float* bias(u32 layer) const { return a.parameters + a.starts[2 * layer + 1]; }

  DEVICE void load() const {
    if (thread < SIDE0 * SIDE0 / 4) store4(s.image + 4 * thread, scaled_pixels(a, sample, thread));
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
        const float dz = cross_entropy(a, s.logits, sample.answer, &record);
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
