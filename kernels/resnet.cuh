// A residual net's inference, with batch norm folded in. An image's activations stay in shared
// memory from the stem to the mean: in 16 bits, or for f32 as the three planes of planes.cuh. It is
// two launches:
//
//   resnet_pack_*      rounds or splits the weights, and lays them out as the MMAs' fragments.
//   resnet_on_chip_*   runs every layer. The weights stream from L2 straight into registers.
//
// A convolution is an implicit GEMM: m is the pixel, n the filter, and k is (16 channels, tap).
// Eight channels of a pixel are one row of ldmatrix, so a tap only moves the address. Off the
// image's edge the address is that of some zeros. Sums, biases, the mean and the head are in f32.
#pragma once
#include "args/resnet.cuh"
#include "args/shortcut.cuh"
#include "planes.cuh"
#include "tensor.cuh"

// src/ops/resnet/cuda.rs has the same sizes.
constexpr u32 TAPS = 9, MOST_FILTERS = 64;
constexpr u32 PLANE_BYTES = ZEROS + 128;

// The threads that share an image, where they are one block.
struct OneBlock {
  static constexpr u32 BLOCKS = 1, THREADS = 256;
  DEVICE static u32 rank() { return 0; }
  DEVICE static void store(u8* at, u32 pair) { *reinterpret_cast<u32*>(at) = pair; }
  DEVICE static void sync() { __syncthreads(); }
};

template <class P, u32 PLANES>
DEVICE Fragment<PLANES> planes_of(const float (&values)[8]) {
  if constexpr (PLANES == 1) {
    return {rounded<P>(values)};
  } else {
    return split_eight<PLANES>(values);
  }
}

// The values of two neighbouring channels.
template <class P, u32 PLANES>
DEVICE float2 load_pair(const u8* at) {
  float2 sum = widen_pair<P>(*reinterpret_cast<const u32*>(at));
#pragma unroll
  for (u32 p = 1; p < PLANES; ++p) {
    const float2 part = widen_pair<P>(*reinterpret_cast<const u32*>(at + p * PLANE_BYTES));
    sum = {sum.x + part.x, sum.y + part.y};
  }
  return sum;
}

// Adds the products of 16 pixels and 16 filters. The tensor cores truncate their sums, so the
// planes' products start from zero, the smallest first, and an f32 addition brings them in.
template <class P, u32 PLANES>
DEVICE void add_products(float4 (&sums)[2], const Fragment<PLANES>& x, const Fragment<PLANES>& w) {
  if constexpr (PLANES == 1) {
    mma<P>(sums[0], x.planes[0], {w.planes[0].x, w.planes[0].y});
    mma<P>(sums[1], x.planes[0], {w.planes[0].z, w.planes[0].w});
  } else {
    float4 parts[2] = {};
#pragma unroll
    for (int order = PLANES - 1; order >= 0; --order) {
#pragma unroll
      for (int p = 0; p <= order; ++p) {
        const uint4 b = w.planes[order - p];
        parts[0] = multiply_add(x.planes[p], {b.x, b.y}, parts[0]);
        parts[1] = multiply_add(x.planes[p], {b.z, b.w}, parts[1]);
      }
    }
    sums[0] = plus(sums[0], parts[0]), sums[1] = plus(sums[1], parts[1]);
  }
}

// A thread block packs a square. A lane gets B's fragments for filters 0 to 7, and for 8 to 15.
template <class P, u32 PLANES>
DEVICE void pack(const ResnetArgs& a) {
  u32 number = a.conv_count - 1;
  while (a.convs[number].first_square > blockIdx.x) --number;
  const Conv conv = a.convs[number];
  const u32 square = blockIdx.x - conv.first_square, tap = threadIdx.x / WARP;
  const u32 first_filter = square / conv.chunks() * 16 + threadIdx.x % WARP / 4;
  const u32 first_channel = square % conv.chunks() * 16 + threadIdx.x % 4 * 2;
  float values[8];
#pragma unroll
  for (u32 i = 0; i < 8; ++i) {
    const u32 filter = first_filter + i / 4 * 8, channel = first_channel + i / 2 % 2 * 8 + i % 2;
    const u32 at = conv.weights + (filter * conv.x.channels + channel) * TAPS + tap;
    values[i] = channel < conv.x.channels ? a.parameters[at] : 0.0f;
  }
  const Fragment<PLANES> packed = planes_of<P, PLANES>(values);
  uint4* to = a.packed + (blockIdx.x * TAPS + tap) * PLANES * WARP + threadIdx.x % WARP;
#pragma unroll
  for (u32 p = 0; p < PLANES; ++p) to[p * WARP] = packed.planes[p];
}

// A warp has 16 filters, and some tiles of 16 pixels. A layer of 16 filters has up to 1,024 pixels,
// and one of twice the filters a quarter of them.
template <class P, u32 PLANES, class Team, u32 FILTERS>
DEVICE void convolve(const ResnetArgs& a, const Conv& conv) {
  constexpr u32 GROUPS = FILTERS / 16, WARPS = Team::THREADS / WARP;
  constexpr u32 TILES = 64 / GROUPS / (Team::BLOCKS * WARPS);
  const u32 warp = Team::rank() * WARPS + threadIdx.x / WARP;
  const u32 lane = threadIdx.x % WARP, group = warp % GROUPS;
  const u32 first = warp / GROUPS * TILES * 16, pixels = conv.y.side * conv.y.side;
  if (first >= pixels) return;
  u8* room = dynamic_shared();
  const u32 zeros = shared_address(room) + ZEROS;

  // For each tile: the address of this lane's first tap, and a bit for each tap that is inside.
  u32 corners[TILES], inside[TILES];
#pragma unroll
  for (u32 i = 0; i < TILES; ++i) {
    const u32 pixel = first + 16 * i + lane % 16, line = conv.line_of(pixel);
    const u32 y = line * conv.stride, x = (pixel - line * conv.y.side) * conv.stride;
    corners[i] = shared_address(room) + conv.x.at(lane / 16 * 8, (y - 1) * conv.x.side + x - 1);
    const u32 across = (x > 0) | 2 | (x + 1 < conv.x.side) << 2;
    inside[i] = pixel < pixels ? across * ((y > 0) | 8 | (y + 1 < conv.x.side) << 6) : 0;
  }

  const u32 filter = 16 * group + lane % 4 * 2;
  float4 sums[TILES][2];
#pragma unroll
  for (u32 j = 0; j < 2; ++j) {
    const float* bias = a.parameters + conv.bias + filter + 8 * j;
#pragma unroll
    for (u32 i = 0; i < TILES; ++i) sums[i][j] = {bias[0], bias[1], bias[0], bias[1]};
  }
  const uint4* weights =
      a.packed + (conv.first_square + group * conv.chunks()) * TAPS * PLANES * WARP + lane;
#pragma unroll 1
  for (u32 chunk = 0; chunk < conv.chunks(); ++chunk) {
#pragma unroll 1
    for (u32 u = 0; u < 3; ++u, weights += 3 * PLANES * WARP) {
      Fragment<PLANES> w[3];
#pragma unroll
      for (u32 i = 0; i < 3 * PLANES; ++i) w[i / PLANES].planes[i % PLANES] = weights[i * WARP];
      const u32 offset = 2 * chunk * conv.x.eight_bytes() + 16 * u * conv.x.side;
#pragma unroll
      for (u32 k = 0; k < 3 * TILES; ++k) {
        const u32 v = k / TILES, i = k % TILES, at = corners[i] + offset + 16 * v;
        // The zeros are read from the banks that the pixel would have had.
        const u32 row = inside[i] & (1 << (3 * u + v)) ? at : zeros | (at & 112);
        add_products<P>(sums[i], load_fragment<PLANES, PLANE_BYTES, false>(row), w[v]);
      }
    }
  }

  // A shortcut that is as large as y may be y itself: each thread reads only what it then writes.
  const SharedTensor& shortcut = conv.shortcut;
  const u32 skipped = (conv.y.channels - shortcut.channels) / 2;
  const u32 step = shortcut.side == conv.y.side ? 1 : 2;
#pragma unroll
  for (u32 k = 0; k < 2 * TILES; ++k) {
    const u32 pixel = first + 8 * k + lane / 4, line = conv.line_of(pixel);
    if (pixel >= pixels) continue;
    const u32 source = step * (line * shortcut.side + pixel - line * conv.y.side);
#pragma unroll
    for (u32 j = 0; j < 2; ++j) {
      const float4 sum = sums[k / 2][j];
      float2 z = k % 2 ? float2{sum.z, sum.w} : float2{sum.x, sum.y};
      const u32 channel = filter + 8 * j - skipped;  // this wraps when negative
      if (channel < shortcut.channels) {
        const float2 x = load_pair<P, PLANES>(room + shortcut.at(channel, source));
        z = {z.x + x.x, z.y + x.y};
      }
      const Fragment<PLANES> y =
          planes_of<P, PLANES>({z.x < 0.0f ? 0.0f : z.x, z.y < 0.0f ? 0.0f : z.y});
#pragma unroll
      for (u32 p = 0; p < PLANES; ++p) {
        Team::store(room + p * PLANE_BYTES + conv.y.at(filter + 8 * j, pixel), y.planes[p].x);
      }
    }
  }
}

struct Means {
  float of[MOST_FILTERS];
};

template <class P, u32 PLANES, class Team>
DEVICE void infer(const ResnetArgs& a) {
  constexpr u32 THREADS = Team::THREADS;
  u8* room = dynamic_shared<u8[PLANES * PLANE_BYTES]>();
  const u32 row = a.first_row + blockIdx.x / Team::BLOCKS;
  const Sample sample = a.samples[row];
  const SharedTensor image = a.convs[0].x;
  if (threadIdx.x < 8 * PLANES) {
    reinterpret_cast<uint4*>(room + threadIdx.x / 8 * PLANE_BYTES + ZEROS)[threadIdx.x % 8] = {};
  }
  for (u32 pixel = threadIdx.x; pixel < image.side * image.side; pixel += THREADS) {
    float values[8] = {};
#pragma unroll
    for (u32 c = 0; c < 3; ++c) {
      const u32 y = pixel / image.side, x = pixel % image.side;
      const float stored = a.inputs.pixel(sample, c, y, x, image.side, image.side);
      values[c] = fmaf(stored, a.scales[c], a.shifts[c]);
    }
    const Fragment<PLANES> stem = planes_of<P, PLANES>(values);
#pragma unroll
    for (u32 p = 0; p < PLANES; ++p) {
      *reinterpret_cast<uint4*>(room + p * PLANE_BYTES + image.at(0, pixel)) = stem.planes[p];
      *reinterpret_cast<uint4*>(room + p * PLANE_BYTES + image.at(8, pixel)) = {};
    }
  }
  for (u32 number = 0;; ++number) {
    Team::sync();
    if (number == a.conv_count) break;
    const Conv conv = a.convs[number];
    if (conv.y.channels == 16) convolve<P, PLANES, Team, 16>(a, conv);
    if (conv.y.channels == 32) convolve<P, PLANES, Team, 32>(a, conv);
    if (conv.y.channels == 64) convolve<P, PLANES, Team, 64>(a, conv);
  }
  if (Team::rank() > 0) return;

  const SharedTensor last = a.convs[a.conv_count - 1].y;
  Means& means = block_shared<Means>();
  if (threadIdx.x < last.channels) {
    float sum = 0.0f;
    for (u32 pixel = 0; pixel < last.side * last.side; ++pixel) {
      const float2 pair = load_pair<P, PLANES>(room + last.at(threadIdx.x & ~1, pixel));
      sum += threadIdx.x % 2 ? pair.y : pair.x;
    }
    means.of[threadIdx.x] = sum / (last.side * last.side);
    if (!a.outputs) a.scores[u64(threadIdx.x) * a.total + row] = means.of[threadIdx.x];
  }
  __syncthreads();
  for (u32 output = threadIdx.x; output < a.outputs; output += THREADS) {
    const float* weights = a.parameters + a.head_weights + output * last.channels;
    float sum = a.parameters[a.head_bias + output];
    for (u32 c = 0; c < last.channels; ++c) sum = fmaf(weights[c], means.of[c], sum);
    a.scores[u64(output) * a.total + row] = sum;
  }
}
