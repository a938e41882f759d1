// One training step of the cloud LeNet, in two launches:
//
//   image 28x28 -> 5x5 conv, ReLU, 2x2 pool: 6x12x12 -> the same again: 16x4x4
//               -> linear, ReLU: 120 -> linear, ReLU: 84 -> linear: classes -> cross entropy
//
// The autograd takes 28 launches for this, which cost more than its arithmetic, and sends every
// activation through global memory. Here the first launch leaves a record for each image, and the
// second updates the parameters from those. This file has what the variants share.
//
// Pooling leaves a gradient on at most one output in four, and the convolutions' backward passes
// visit only those. That halves the multiply-adds of a step.
#pragma once
#include "args/lenet.cuh"
#include "optimizer.cuh"

constexpr u32 THREADS = 512, WARPS = THREADS / WARP;
// From one channel of the first layer's output to the next. At -5 modulo 32, five neighbouring
// pixels in all six channels lie in 30 different banks.
constexpr u32 PLANE = 155, PLANES = 920;
static_assert(WARPS == FILTERS2 && PLANES >= (FILTERS1 - 1) * PLANE + PIXELS1 && PLANES % 4 == 0);

// A pooled output's gradient, and the corner of the window that won, as an offset into the input.
struct alignas(8) Winner {
  float grad;
  u32 corner;
};

// Word `at` of an image, as the net sees it.
DEVICE float4 scaled_pixels(const LenetArgs& a, const Sample& sample, u32 at) {
  const u32 word = a.inputs.words[u64(sample.row) * a.inputs.pitch + at];
  const auto pixel = [&](u32 i) { return fmaf(float(word >> 8 * i & 0xff), a.scale, a.shift); };
  return {pixel(0), pixel(1), pixel(2), pixel(3)};
}

// Where the windows of a pooled output of the second layer start, in a channel of its input.
DEVICE u32 corner2(u32 pixel) { return pixel / SIDE2 * 2 * SIDE1 + pixel % SIDE2 * 2; }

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

// These are the intrinsics for a whole warp, less the moves to and from integer registers that they
// put in the PTX, and so in the counts.
DEVICE float shuffle_xor(float value, u32 apart) {
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(value) : "f"(value), "r"(apart));
  return value;
}
DEVICE float shuffle(float value, u32 lane) {
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=f"(value) : "f"(value), "r"(lane));
  return value;
}

// Halves the sums that a lane holds, by giving one half to the lane `apart` from it.
template <u32 KEPT, u32 COUNT>
DEVICE void fold(float (&sum)[COUNT], u32 apart) {
  const bool upper = threadIdx.x & apart;
#pragma unroll
  for (u32 i = 0; i < KEPT; ++i) {
    const float kept = upper ? sum[i + KEPT] : sum[i], given = upper ? sum[i] : sum[i + KEPT];
    sum[i] = kept + shuffle_xor(given, apart);
  }
}

DEVICE float sum_of_four_lanes(float value) {
  value += shuffle_xor(value, 2);
  return value + shuffle_xor(value, 1);
}

// A linear layer. A warp takes 8 outputs, and a lane 4 of every 128 inputs. Making one starts to
// load its weights, so do that before the barrier that its inputs wait for. A row of weights
// has PITCH of them. With OVERLAPS, they were written after this launch began, and the outputs are
// a multiple of four.
template <u32 INPUTS, bool OVERLAPS = false, u32 PITCH = INPUTS>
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
      const float* row =
          OVERLAPS ? weights + (min(warp * EACH + i / 4 * 4, outputs - 4) * PITCH + input()) +
                         i % 4 * PITCH
                   : weights + min(warp * EACH + i, outputs - 1) * PITCH + input();
#pragma unroll
      for (u32 v = 0; v < VECTORS; ++v) {
        const float4* const four = reinterpret_cast<const float4*>(row + 128 * v);
        w[i][v] = OVERLAPS ? __ldcg(four) : __ldg(four);
      }
    }
  }

  // Whether this lane is the one that writes its output.
  DEVICE bool writes() const { return lane % 4 == 0 && output < outputs; }

  // This lane's output less its bias, in a busy warp. `load(i)` gives inputs i to i + 3.
  template <class Load>
  DEVICE float product_with(Load load) const {
    float sum[EACH] = {};
#pragma unroll
    for (u32 v = 0; v < VECTORS; ++v) {
      const float4 in = 4 * lane < INPUTS ? load(4 * lane + 128 * v) : float4{};
#pragma unroll
      for (u32 i = 0; i < EACH; ++i) {
        const float4 own = w[i][v];
        sum[i] = fmaf(own.w, in.w, fmaf(own.z, in.z, fmaf(own.y, in.y, fmaf(own.x, in.x, sum[i]))));
      }
    }
    fold<4>(sum, 16);
    fold<2>(sum, 8);
    fold<1>(sum, 4);
    return sum_of_four_lanes(sum[0]);
  }

  DEVICE float product(const float* x) const {
    return product_with([&](u32 at) { return load4(x + at); });
  }

  DEVICE float forward(const float* x, const float* bias) const {
    if (!is_busy) return 0.0f;
    const float own_bias = bias[min(output, outputs - 1)];
    return product(x) + own_bias;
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
  template <u32 PART>
  DEVICE void backward(float dz, float (*parts)[PART]) const {
    if (!is_busy) return;
    float4 sum[VECTORS] = {};
#pragma unroll
    for (u32 i = 0; i < EACH; ++i) {
      const float g = shuffle(dz, 4 * i);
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

// The gradient of the batch's mean loss by the logit of class `threadIdx.x` / 4. Both warps of the
// last layer work out the softmax, which saves a barrier. The loss goes to the record, if there is
// one.
DEVICE float cross_entropy(const LenetArgs& a, const float* logits, u32 answer, Record* record) {
  const u32 lane = threadIdx.x % WARP;
  const float z = logits[min(lane, a.classes - 1)];
  float top = z;
#pragma unroll
  for (u32 apart = WARP / 2; apart > 0; apart /= 2) {
    top = fmaxf(top, shuffle_xor(top, apart));
  }
  const float e = lane < a.classes ? expf(z - top) : 0.0f, sum = warp_sum(e);
  if (threadIdx.x == answer && record) record->loss = logf(sum) + (top - z), record->one = 1.0f;
  const float dz = (e / sum - float(lane == answer)) / a.rows;
  return __shfl_sync(ALL_LANES, lane < a.classes ? dz : 0.0f, threadIdx.x / 4);
}
