// The ladder of the narrow LeNet's first convolution, which is 88% of the forward pass. Each rung
// is a struct in shared memory, with the images of ROWS rows in the layout that it wants.
//
// Images are kept as they are stored, and the scaling is folded into the bias. So the tensor cores
// see bytes exactly, at any precision.
//
//   prepare(nets, spare)              once for a block: lays out the two nets' filters
//   seen(weight)                      a weight as the MMAs see it
//   put(row, y, x, r, g, b), at(...)  write and read a pixel
//   run(thread, spare, emit)          calls emit(net, row, filter, cell, square) for every square
//   HAS_GRADIENT                      whether it stages its rows and takes its gradient itself
#pragma once
#include "narrow_net.cuh"
#include "tensor.cuh"

template <u32 COUNT>
struct Planes {
  using Gradient = FilterGradient;
  static constexpr bool HAS_GRADIENT = false;
  static constexpr u32 ROWS = COUNT, SPARE = 0;
  // Even, for loads of two; and 6 past 32, so that a window's 25 taps are in 25 banks.
  static constexpr u32 PITCH = SIDE + 6;

  alignas(16) float pixels[ROWS][3][SIDE][PITCH];
  alignas(16) float filters[TAPS][8];  // [tap][3 * net + filter]

  DEVICE void prepare(const Net* nets, float*) {
    for (u32 i = threadIdx.x; i < TAPS * 8; i += blockDim.x) {
      filters[i / 8][i % 8] = i % 8 < 6 ? nets[i % 8 / 3].first_weight(i % 8 % 3, i / 8) : 0.0f;
    }
  }
  DEVICE static float seen(float weight) { return weight; }
  DEVICE void put(u32 row, u32 y, u32 x, float red, float green, float blue) {
    pixels[row][0][y][x] = red, pixels[row][1][y][x] = green, pixels[row][2][y][x] = blue;
  }
  DEVICE float at(u32 row, u32 c, u32 y, u32 x) const { return pixels[row][c][y][x]; }
  DEVICE const float* corner(u32 row, u32 cell) const {
    return &pixels[row][0][cell / POOLED * 2][cell % POOLED * 2];
  }
};

// A thread takes one square of one filter at a time: 2.3 FMAs for each load.
struct Plain : Planes<1> {
  static constexpr u32 THREADS = 256;

  template <class Emit>
  DEVICE void run(u32 thread, float*, Emit emit) const {
    for (u32 i = thread; i < 6 * PLANE; i += THREADS) {
      const u32 filter = i / PLANE, cell = i % PLANE;
      float sums[1][4] = {};
      const auto weights = [&](u32 tap, float (&w)[1]) { w[0] = filters[tap][filter]; };
      convolve(corner(0, cell), SIDE * PITCH, PITCH, weights, sums);
      emit(filter / 3, 0, filter % 3, cell, sums[0]);
    }
  }
};

// A thread takes one square of one row, for all six filters: 24 sums in registers, and 8.8 FMAs
// for each load.
struct Tiled : Planes<2> {
  static constexpr u32 THREADS = 416;

  template <class Emit>
  DEVICE void run(u32 thread, float*, Emit emit) const {
    const u32 row = thread / PLANE, cell = thread % PLANE;
    if (row >= ROWS) return;
    float sums[6][4] = {};
    const auto weights = [&](u32 tap, float (&w)[6]) {
      const float4 four = load4(filters[tap]);
      const Two two = *reinterpret_cast<const Two*>(filters[tap] + 4);
      w[0] = four.x, w[1] = four.y, w[2] = four.z, w[3] = four.w, w[4] = two.x, w[5] = two.y;
    };
    convolve(corner(row, cell), SIDE * PITCH, PITCH, weights, sums);
#pragma unroll
    for (u32 filter = 0; filter < 6; ++filter)
      emit(filter / 3, row, filter % 3, cell, sums[filter]);
  }
};

#if __CUDA_ARCH__ >= 700
// The image itself is the left matrix, with no unfolded copy. A pixel is four channels, the last
// zero, so 8 pixels of 16 lines are a 16 x 32 matrix. It times a banded 32 x 16 matrix of one line
// of the filters gives that line's share of 16 x 4 outputs of all three. Twelve columns of the 16
// are used, and 15 of the 32 entries in each. A warp takes four columns of one row's outputs.
template <class P>
struct TensorCores {
  using Stored = typename P::Stored;
  using Gradient = FilterGradient;
  static constexpr bool HAS_GRADIENT = false;
  static constexpr u32 ROWS = 2, WARPS = 7 * ROWS, THREADS = WARPS * WARP;
  static constexpr u32 SPARE = WARPS * FRAGMENT * FRAGMENT;
  // Any line may start a fragment, so lines are a multiple of 32 bytes apart.
  static constexpr u32 PITCH = 4 * SIDE + 32 / sizeof(Stored);

  alignas(32) Stored pixels[ROWS][SIDE][PITCH];
  // [net][line of the window][4 * pixel + channel][4 * filter + output]
  alignas(32) Stored bands[2][5][32][FRAGMENT];

  DEVICE void prepare(const Net* nets, float*) {
    for (u32 i = threadIdx.x; i < 2 * 5 * 32 * FRAGMENT; i += THREADS) {
      const u32 n = i % FRAGMENT, k = i / FRAGMENT % 32, u = i / FRAGMENT / 32 % 5;
      const u32 net = i / FRAGMENT / 32 / 5, v = k / 4 - n % 4;
      const bool used = n / 4 < 3 && k % 4 < 3 && v < 5;
      const float w = used ? nets[net].first_weight(n / 4, 25 * (k % 4) + 5 * u + v) : 0.0f;
      bands[net][u][k][n] = P::round(w);
    }
  }
  DEVICE static float seen(float weight) { return P::widen(P::round(weight)); }
  DEVICE void put(u32 row, u32 y, u32 x, float red, float green, float blue) {
    store_rounded<P>(&pixels[row][y][4 * x], make_float4(red, green, blue, 0.0f));
  }
  DEVICE float at(u32 row, u32 c, u32 y, u32 x) const {
    return P::widen(pixels[row][y][4 * x + c]);
  }

  template <class Emit>
  DEVICE void run(u32 thread, float* spare, Emit emit) const {
    const u32 warp = thread / WARP, row = warp / 7, x = warp % 7 * 4;
    float* own = spare + warp * FRAGMENT * FRAGMENT;
    // The 28 lines are those from 0 and from 12.
#pragma unroll 1
    for (u32 y = 0; y <= 12; y += 12) {
      FragmentC<P> sums[2];
      wmma::fill_fragment(sums[0], 0.0f);
      wmma::fill_fragment(sums[1], 0.0f);
#pragma unroll 1
      for (u32 step = 0; step < 5 * 32; step += P::K) {
        const u32 u = step / 32, k = step % 32;
        FragmentA<P, wmma::row_major> image;
        wmma::load_matrix_sync(image, &pixels[row][y + u][4 * x + k], PITCH);
#pragma unroll
        for (u32 net = 0; net < 2; ++net) {
          FragmentB<P, wmma::row_major> band;
          wmma::load_matrix_sync(band, bands[net][u][k], FRAGMENT);
          wmma::mma_sync(sums[net], image, band, sums[net]);
        }
      }
#pragma unroll
      for (u32 net = 0; net < 2; ++net) {
        wmma::store_matrix_sync(own, sums[net], FRAGMENT, wmma::mem_row_major);
        __syncwarp();
#pragma unroll 1
        for (u32 i = thread % WARP; i < 8 * 6; i += WARP) {
          const float* top = own + i / 6 * 2 * FRAGMENT + i % 6 * 2;
          const float square[4] = {top[0], top[1], top[FRAGMENT], top[FRAGMENT + 1]};
          emit(net, row, i % 6 / 2, (y / 2 + i / 6) * POOLED + x / 2 + i % 2, square);
        }
        __syncwarp();
      }
    }
  }
};
#endif
