// The narrow LeNet's first convolution and its weight gradient on mma.sync, as exact as f32.
//
// A byte is exact in bf16, and an f32 is the sum of three bf16s. So three MMAs give exact products,
// and only their sums round.
//
// The image itself is the left matrix, with no unfolded copy. A pixel is four channels, so two are
// a row of ldmatrix. For each of the 196 pooling squares, a row of the matrix is the 6 x 6 pixels
// under its four outputs: k is 144. The 24 columns are (filter, output), for both nets' filters,
// each moved to its output's place. The gradient is the transposed product, with the squares as k
// and with zeros for the three outputs that pooling dropped. The fourth channel is 1, which gives
// the bias's gradient.
#pragma once
#include "mma.cuh"
#include "narrow_net.cuh"
#include "tensor.cuh"

#if __CUDA_ARCH__ >= 800
struct Mma {
  static constexpr bool HAS_GRADIENT = true;
  static constexpr u32 ROWS = 2, TILES = (PLANE + 15) / 16, THREADS = TILES * WARP;
  // At this many pixels in a line, any eight squares in a row lie in different banks.
  static constexpr u32 PITCH = SIDE + 6, LINE = 8 * PITCH, IMAGE = SIDE * LINE;
  // Step 3u + p of k has pixels 2p and 2p + 1 of lines u and u + 3.
  static constexpr u32 STEPS = 9;

  // Two neighbouring squares' grads as three terms each, and a bit for the output that has it.
  struct alignas(16) GradPair {
    unsigned short terms[3][2], outputs[2];
  };
  using Grads = GradPair[ROWS][6][8 * TILES];
  static constexpr u32 SPARE = sizeof(Grads) / 4;

  alignas(16) uint2 pixels[ROWS][SIDE][PITCH];
  union {
    u32 filters[STEPS][3][3][WARP][2];  // B's fragments: [step][tile of n][term]
    float gradient[16 * STEPS][24];     // at the end
  };

  // The terms' sum is exactly the value, since each takes the next eight bits.
  DEVICE static void split(float value, u32 (&terms)[3]) {
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
      terms[i] = __float_as_uint(value) >> 16;
      value -= __uint_as_float(terms[i] << 16);
    }
  }

  DEVICE void prepare(const Net* nets, float* spare) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < STEPS * 3 * WARP * 2; i += THREADS) {
      const u32 half = i % 2, lane = i / 2 % WARP, tile = i / (2 * WARP) % 3, step = i / (6 * WARP);
      const u32 filter = 2 * tile + lane / 16, output = lane / 4 % 4;
      const u32 u = step / 3 + 3 * half - output / 2, v = step % 3 * 2 + lane % 4 / 2 - output % 2;
      u32 terms[2][3];
#pragma unroll
      for (u32 j = 0; j < 2; ++j) {
        const u32 c = lane % 2 * 2 + j;
        const bool used = u < 5 && v < 5 && c < 3;
        split(used ? nets[filter / 3].first_weight(filter % 3, 25 * c + 5 * u + v) : 0, terms[j]);
      }
#pragma unroll
      for (u32 term = 0; term < 3; ++term) {
        filters[step][tile][term][lane][half] = terms[0][term] | terms[1][term] << 16;
      }
    }
    // The last tile of squares is not full.
    constexpr u32 PAST = 8 * TILES - PLANE / 2;
    if (threadIdx.x < ROWS * 6 * PAST) {
      reinterpret_cast<uint4*>(
          spare)[threadIdx.x / PAST * 8 * TILES + PLANE / 2 + threadIdx.x % PAST] = {};
    }
  }
  DEVICE static float seen(float weight) { return weight; }

  // A lane takes one column of an image of bytes, so it works out the crop only once.
  DEVICE void stage(u32 thread, u32 row, const Inputs& inputs, Sample sample) {
    const u32 x = thread % WARP, down = Inputs::line_of(sample, 0);
    const u32 column = Inputs::column_of(sample, x, SIDE);
    const u8* image = reinterpret_cast<const u8*>(inputs.words + u64(sample.row) * inputs.pitch);
#pragma unroll 1
    for (u32 y = thread / WARP; y < SIDE; y += TILES) {
      float colours[3] = {};
      if (y + down < SIDE && column < SIDE) {
        const u8* pixel = image + ((y + down) * SIDE + column);
#pragma unroll
        for (u32 c = 0; c < 3; ++c) colours[c] = pixel[c * SIDE * SIDE];
      }
      pixels[row][y][x] = {round_pair<Bf16>(colours[0], colours[1]),
                           round_pair<Bf16>(colours[2], 1.0f)};
    }
  }

  // What a lane gives ldmatrix for a tile of squares, at step 0 of the first row.
  DEVICE u32 corner(u32 tile, u32 lane) const {
    const u32 square = min(16 * tile + lane % 16, PLANE - 1);
    return shared_address(pixels) + (square / POOLED * 2 + lane / 16 * 3) * LINE +
           square % POOLED * 16;
  }

  // A warp takes 16 squares of both rows.
  template <class Emit>
  DEVICE void run(u32 thread, float*, Emit emit) const {
    const u32 lane = thread % WARP, first = corner(thread / WARP, lane);
    float4 sums[ROWS][3] = {};
#pragma unroll 3
    for (u32 step = 0; step < STEPS; ++step) {
      const u32 at = first + step / 3 * LINE + step % 3 * 16;
      const uint4 x[ROWS] = {ldmatrix<0>(at), ldmatrix<IMAGE>(at)};
#pragma unroll
      for (u32 k = 0; k < 9; ++k) {
        const uint2 w = *reinterpret_cast<const uint2*>(filters[step][k % 3][2 - k / 3][lane]);
        mma<Bf16>(sums[0][k % 3], x[0], w);
        mma<Bf16>(sums[1][k % 3], x[1], w);
      }
    }
    // A lane has one line of two squares. It trades one with its neighbour, who has the other
    // lines.
    const bool lower = lane % 2;
    const u32 cell = thread / WARP * 16 + lane / 4 + 8 * lower;
#pragma unroll
    for (u32 k = 0; k < 3 * ROWS; ++k) {
      const float4 own = sums[k / 3][k % 3];
      const float left = __shfl_xor_sync(ALL_LANES, lower ? own.x : own.z, 1);
      const float right = __shfl_xor_sync(ALL_LANES, lower ? own.y : own.w, 1);
      const float square[4] = {lower ? left : own.x, lower ? right : own.y, lower ? own.z : left,
                               lower ? own.w : right};
      const u32 filter = k % 3 * 2 + lane % 4 / 2;
      if (cell < PLANE) emit(filter / 3, k / 3, filter % 3, cell, square);
    }
  }

  // Keeps the grad of a square, of one of the six filters.
  DEVICE static void put_grad(float* spare, u32 row, u32 filter, u32 cell, float grad, u32 winner) {
    GradPair& pair = (*reinterpret_cast<Grads*>(spare))[row][filter][cell / 2];
    u32 terms[3];
    split(grad, terms);
#pragma unroll
    for (u32 i = 0; i < 3; ++i) pair.terms[i][cell % 2] = terms[i];
    pair.outputs[cell % 2] = 0x8000 >> winner;
  }

  // Nine warps each keep three tiles of the gradient: the steps of one u, and one tile of n.
  struct Gradient {
    float4 sums[3] = {};
  };

  // All ones in each half of a word whose top bit is set there.
  DEVICE static u32 spread_signs(u32 word) {
    asm("prmt.b32 %0, %0, 0, 0xbb99;" : "+r"(word));
    return word;
  }

  template <u32 ROW>
  DEVICE static void add_tile(Gradient& own, u32 at, const uint4* pairs, u32 output) {
    const uint4 low = pairs[ROW * 6 * 8 * TILES], high = pairs[ROW * 6 * 8 * TILES + 4];
    const uint2 mask = {spread_signs(low.w << output), spread_signs(high.w << output)};
    const uint2 terms[3] = {{low.z & mask.x, high.z & mask.y},
                            {low.y & mask.x, high.y & mask.y},
                            {low.x & mask.x, high.x & mask.y}};
    const uint4 x[3] = {ldmatrix<ROW * IMAGE, true>(at), ldmatrix<ROW * IMAGE + 16, true>(at),
                        ldmatrix<ROW * IMAGE + 32, true>(at)};
#pragma unroll
    for (u32 k = 0; k < 9; ++k) {
      const uint4 a = x[k % 3];
      mma<Bf16>(own.sums[k % 3], {a.x, a.z, a.y, a.w}, terms[k / 3]);
    }
  }

  DEVICE void add_gradient(u32 thread, const float* spare, Gradient& own) const {
    const u32 warp = thread / WARP, lane = thread % WARP;
    if (warp >= 9) return;
    const uint4* pairs =
        reinterpret_cast<const uint4*>(spare) + (warp % 3 * 2 + lane / 16) * 8 * TILES + lane % 4;
#pragma unroll 1
    for (u32 tile = 0; tile < TILES; ++tile, pairs += 8) {
      const u32 at = corner(tile, lane) + warp / 3 * LINE;
      add_tile<0>(own, at, pairs, lane / 4 % 4);
      add_tile<1>(own, at, pairs, lane / 4 % 4);
    }
  }

  // It takes the filters' place.
  DEVICE void store_gradient(u32 thread, const Gradient& own) {
    const u32 warp = thread / WARP, lane = thread % WARP;
    if (warp >= 9) return;
#pragma unroll
    for (u32 p = 0; p < 3; ++p) {
      float* at = &gradient[16 * (warp / 3 * 3 + p) + lane / 4][warp % 3 * 8 + lane % 4 * 2];
      const float4 sum = own.sums[p];
      at[0] = sum.x, at[1] = sum.y, at[8 * 24] = sum.z, at[8 * 24 + 1] = sum.w;
    }
  }

  // A tap's sum over the four outputs.
  DEVICE float folded(u32 filter, u32 c, u32 u, u32 v) const {
    float sum = 0.0f;
#pragma unroll
    for (u32 output = 0; output < 4; ++output) {
      const u32 y = u + output / 2, x = v + output % 2;
      sum += gradient[16 * (y % 3 * 3 + x / 2) + y / 3 * 8 + x % 2 * 4 + c][4 * filter + output];
    }
    return sum;
  }

  // The gradient of a tap, or of the bias after them, for a layer that saw input * scale + shift.
  DEVICE float gradient_of(u32 filter, u32 tap, float scale, float shift) const {
    const float bias = folded(filter, 3, 0, 0);
    if (tap == TAPS) return bias;
    return fmaf(folded(filter, tap / 25, tap / 5 % 5, tap % 5), scale, bias * shift);
  }
};
#endif
