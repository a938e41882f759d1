// A residual net's inference, with batch norm folded in. A thread block keeps one image's
// activations in shared memory from the stem to the mean, in 16 bits. It is two launches:
//
//   resnet_pack_*      rounds the weights, and lays them out as the MMAs' fragments.
//   resnet_on_chip_*   runs every layer. The weights stream from L2 straight into registers.
//
// A convolution is an implicit GEMM: m is the pixel, n the filter, and k is (16 channels, tap). A
// tensor lies in planes of [pixel][8 channels], so that a pixel of a plane is one row of ldmatrix,
// and a tap only moves the address. Off the image's edge the address is that of some zeros. Sums,
// biases, the mean and the head are in f32.
#include "args/resnet.cuh"
#include "mma.cuh"
#include "tensor.cuh"

#if __CUDA_ARCH__ >= 800
// src/ops/resnet/cuda.rs has the same sizes.
constexpr u32 THREADS = 256, WARPS = THREADS / WARP, TAPS = 9;
constexpr u32 MOST_FILTERS = 64;

// A thread block packs a square. A lane gets B's fragments for filters 0 to 7, and for 8 to 15.
template <class P>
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
  a.packed[thread_in_grid()] = rounded<P>(values);
}

// A warp has 16 filters, and TILES tiles of 16 pixels.
template <class P, u32 TILES>
DEVICE void convolve(const ResnetArgs& a, const Conv& conv) {
  constexpr u32 GROUPS = WARPS / TILES;
  const u32 lane = threadIdx.x % WARP, group = threadIdx.x / WARP % GROUPS;
  const u32 first = threadIdx.x / WARP / GROUPS * TILES * 16, pixels = conv.y.side * conv.y.side;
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
      a.packed + (conv.first_square + group * conv.chunks()) * TAPS * WARP + lane;
#pragma unroll 1
  for (u32 chunk = 0; chunk < conv.chunks(); ++chunk) {
#pragma unroll 1
    for (u32 u = 0; u < 3; ++u, weights += 3 * WARP) {
      const uint4 w[3] = {weights[0], weights[WARP], weights[2 * WARP]};
      const u32 offset = 2 * chunk * conv.x.plane_bytes() + 16 * u * conv.x.side;
#pragma unroll
      for (u32 k = 0; k < 3 * TILES; ++k) {
        const u32 v = k / TILES, i = k % TILES, at = corners[i] + offset + 16 * v;
        // The zeros are read from the banks that the pixel would have had.
        const uint4 x = ldmatrix<0>(inside[i] & (1 << (3 * u + v)) ? at : zeros | (at & 112));
        mma<P>(sums[i][0], x, {w[v].x, w[v].y});
        mma<P>(sums[i][1], x, {w[v].z, w[v].w});
      }
    }
  }

  // A shortcut that is as large as y may be y itself: each thread reads only what it then writes.
  const Planes& shortcut = conv.shortcut;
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
        const float2 x =
            widen_pair<P>(*reinterpret_cast<u32*>(room + shortcut.at(channel, source)));
        z = {z.x + x.x, z.y + x.y};
      }
      *reinterpret_cast<u32*>(room + conv.y.at(filter + 8 * j, pixel)) =
          round_pair<P>(z.x < 0.0f ? 0.0f : z.x, z.y < 0.0f ? 0.0f : z.y);
    }
  }
}

struct Means {
  float of[MOST_FILTERS];
};

template <class P>
DEVICE void infer(const ResnetArgs& a) {
  u8* room = dynamic_shared<u8[ZEROS + 128]>();
  const u32 row = a.first_row + blockIdx.x;
  const Sample sample = a.samples[row];
  const Planes image = a.convs[0].x;
  if (threadIdx.x < 8) reinterpret_cast<uint4*>(room + ZEROS)[threadIdx.x] = {};
  for (u32 pixel = threadIdx.x; pixel < image.side * image.side; pixel += THREADS) {
    float values[8] = {};
#pragma unroll
    for (u32 c = 0; c < 3; ++c) {
      const u32 y = pixel / image.side, x = pixel % image.side;
      const float stored = a.inputs.pixel(sample, c, y, x, image.side, image.side);
      values[c] = fmaf(stored, a.scales[c], a.shifts[c]);
    }
    *reinterpret_cast<uint4*>(room + image.at(0, pixel)) = rounded<P>(values);
    *reinterpret_cast<uint4*>(room + image.at(8, pixel)) = {};
  }
  for (u32 number = 0;; ++number) {
    __syncthreads();
    if (number == a.conv_count) break;
    const Conv conv = a.convs[number];
    if (conv.y.channels == 16) convolve<P, 8>(a, conv);
    if (conv.y.channels == 32) convolve<P, 4>(a, conv);
    if (conv.y.channels == 64) convolve<P, 2>(a, conv);
  }

  const Planes last = a.convs[a.conv_count - 1].y;
  Means& means = block_shared<Means>();
  if (threadIdx.x < last.channels) {
    float sum = 0.0f;
    for (u32 pixel = 0; pixel < last.side * last.side; ++pixel) {
      sum += P::widen(*reinterpret_cast<typename P::Stored*>(room + last.at(threadIdx.x, pixel)));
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

KERNEL(TAPS* WARP) resnet_pack_bf16(ResnetArgs a) { pack<Bf16>(a); }
KERNEL(TAPS* WARP) resnet_pack_f16(ResnetArgs a) { pack<F16>(a); }
KERNEL(THREADS, 2) resnet_on_chip_bf16(ResnetArgs a) { infer<Bf16>(a); }
KERNEL(THREADS, 2) resnet_on_chip_f16(ResnetArgs a) { infer<F16>(a); }
#endif
