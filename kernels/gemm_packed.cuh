// The first launch of a `wgmma` variant. It rounds or splits both operands of a pass, and lays them
// out as shared memory will hold them, so that a stage arrives by plain bulk copies. It also
// transposes, unfolds a convolution, and fills ragged edges with zeros. So the product that follows
// is the same for every pass.
#pragma once
#include "args/gemm_wgmma.cuh"
#include "gemm_padded.cuh"
#include "planes.cuh"
#include "tensor.cuh"
#include "wgmma.cuh"

// How a precision's operands are kept: as one plane of P, or as three of bf16 for f32.
// src/ops/gemm/packed.rs has the same sizes.
template <class P, u32 PLANE_COUNT = 1>
struct Packing {
  using Precision = P;
  static constexpr u32 PLANES = PLANE_COUNT;
  static constexpr u32 LINE = PLANES == 1 ? 128 : 64;  // the bytes of k in a step
  static constexpr u32 CHUNK = 16 / sizeof(typename P::Stored), DEPTH = LINE / 16 * CHUNK;

  // Where a line's eight start. The lines of a tile follow each other from there.
  DEVICE static u8* at(const WgmmaArgs& a, const PackedOperand& copy, u32 product, u32 step,
                       u32 line) {
    return copy.bytes +
           (u64(product * a.steps.value + step) * copy.lines + line / 8 * 8) * (PLANES * LINE);
  }
};
using SplitF32 = Packing<Bf16, 3>;

// A chunk's values, from k on, in row `line` of A or column `line` of B.
template <u32 COUNT, class Pass>
DEVICE void read_chunk(const Pass& pass, bool is_right, u32 line, u32 k, u32 k_end,
                       float (&values)[COUNT]) {
  if (k >= k_end || line >= (is_right ? pass.size_n() : pass.size_m())) return;
  const auto read_fours = [&](const float* from) {
#pragma unroll
    for (u32 i = 0; i < COUNT; i += 4) {
      const float4 four = load4(from + i);
      values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
    }
  };
  if constexpr (Pass::ROWS_IN_K) {
    const float* from = is_right ? pass.at_b(k, line) : pass.at_a(line, k);
#pragma unroll
    for (float& value : values) value = pass.missing_b(line);
    if (from) read_fours(from);
  } else if (is_right) {
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) {
      const float* from = pass.at_b(k + i, line);
      if (k + i < k_end && from) values[i] = *from;
    }
  } else if (!Pass::DY_IN_B && k + COUNT <= k_end && u64(pass.at_a(line, k)) % 16 == 0) {
    read_fours(pass.at_a(line, k));
  } else {
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) {
      if (k + i < k_end) values[i] = *pass.at_a(line, k + i);
    }
  }
}

// A thread makes a chunk of each plane, and a block some lines of one step. A warp has 16 lines of
// two chunks, so it reads whole sectors whether its source runs along the lines or along k.
template <class Layout, class Pass>
DEVICE void pack_pass(const WgmmaArgs& a) {
  using P = typename Layout::Precision;
  constexpr u32 ACROSS = Layout::LINE / 32, DOWN = 256 / WARP / ACROSS * 16;
  const u32 column = a.steps.quotient(blockIdx.x), step = blockIdx.x - column * a.steps.value;
  const u32 left_columns = a.products * a.left.blocks.value;
  const bool is_right = column >= left_columns;
  const PackedOperand copy = is_right ? a.right : a.left;
  const u32 own = is_right ? column - left_columns : column, product = copy.blocks.quotient(own);
  const u32 warp = threadIdx.x / WARP, chunk = warp % ACROSS * 2 + threadIdx.x / 16 % 2;
  const u32 line =
      (own - product * copy.blocks.value) * DOWN + warp / ACROSS * 16 + threadIdx.x % 16;

  const u32 slices = Pass::ROWS_IN_K ? a.slices : 1, k_begin = product % slices * a.slice_length;
  const Pass pass{a, product / slices};
  float values[Layout::CHUNK] = {};
  read_chunk(pass, is_right, line, k_begin + step * Layout::DEPTH + chunk * Layout::CHUNK,
             min(k_begin + a.slice_length, pass.size_k()), values);
  if (is_right ? Pass::DY_IN_B : Pass::DY_IN_A) {
#pragma unroll
    for (float& value : values) value *= P::GRADIENT_SCALE;
  }

  // Sixteen columns of B go in the order 0, 1, 4, 5, ... 2, 3, 6, 7, ... A lane's sums are then of
  // four neighbouring columns, which it stores at once.
  const u32 place = is_right ? (line & ~14) + line % 16 / 4 * 2 + (line & 2) * 4 : line;
  u8* to = Layout::at(a, copy, product, step, place) + swizzled<Layout::LINE>(place, chunk);
  if constexpr (Layout::PLANES == 1) {
    *reinterpret_cast<uint4*>(to) = rounded<P>(values);
  } else {
    const Fragment<Layout::PLANES> split = split_eight<Layout::PLANES>(values);
#pragma unroll
    for (u32 p = 0; p < Layout::PLANES; ++p) {
      *reinterpret_cast<uint4*>(to + p * 8 * Layout::LINE) = split.planes[p];
    }
  }
}

// Calls work(pass) with a null pointer of the type of the launch's pass.
template <class Work>
DEVICE void with_pass(const WgmmaArgs& a, Work work) {
  if (a.pass == FORWARD) {
    a.is_linear ? work(static_cast<Forward<false>*>(nullptr))
                : work(static_cast<PaddedForward*>(nullptr));
  } else if (a.pass == INPUT_GRADIENT) {
    a.is_linear ? work(static_cast<InputGradient<false>*>(nullptr))
                : work(static_cast<PaddedInputGradient*>(nullptr));
  } else {
    a.is_linear ? work(static_cast<WeightGradient<false>*>(nullptr))
                : work(static_cast<PaddedWeightGradient*>(nullptr));
  }
}

template <class Layout>
DEVICE void pack(const WgmmaArgs& a) {
  follow_previous_launch();
  with_pass(a, [&](auto* pass) { pack_pass<Layout, std::remove_pointer_t<decltype(pass)>>(a); });
}
