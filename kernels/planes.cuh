// Products of f32 values on the tensor cores, from sm_80 on. A value is split into bf16 planes,
// whose sum it is, once and where it is made. A product then adds up the planes' products.
//
//   planes   MMAs for each product   bits kept
//   3        6                       24, as in f32
//   2        3                       16
//   1        1                       8, as in bf16
//
// A NaN stays a NaN. With more than one plane, an infinity becomes one too.
// Lane l of a warp has g = l / 4 and t = l % 4.
#pragma once
#include "mma.cuh"

// The planes of two neighbouring values, the largest first. `low` goes to the low halves. Three
// planes are exact when they are truncated, which is quicker. Fewer are rounded to nearest.
template <u32 PLANES>
DEVICE void split_pair(float low, float high, u32 (&planes)[PLANES]) {
#pragma unroll
  for (u32& pair : planes) {
    float low_part, high_part;
    if constexpr (PLANES == 3) {
      asm("prmt.b32 %0, %1, %2, 0x7632;" : "=r"(pair) : "f"(low), "f"(high));
      asm("and.b32 %0, %1, 0xffff0000;" : "=f"(low_part) : "f"(low));
      asm("and.b32 %0, %1, 0xffff0000;" : "=f"(high_part) : "f"(high));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
      asm("shl.b32 %0, %1, 16;" : "=f"(low_part) : "r"(pair));
      asm("and.b32 %0, %1, 0xffff0000;" : "=f"(high_part) : "r"(pair));
    }
    low -= low_part, high -= high_part;
  }
}

// A 16 x 16 operand. A plane of A is an `a` of `mma`. A plane of B is two of its `b`: x and y for
// columns 0 to 7, and z and w for the rest.
template <u32 PLANES>
struct Fragment {
  uint4 planes[PLANES];
};

// Eight values as 16 bytes of each plane.
template <u32 PLANES>
DEVICE Fragment<PLANES> split_eight(const float (&values)[8]) {
  u32 pairs[4][PLANES];
#pragma unroll
  for (u32 i = 0; i < 4; ++i) split_pair(values[2 * i], values[2 * i + 1], pairs[i]);
  Fragment<PLANES> split;
#pragma unroll
  for (u32 p = 0; p < PLANES; ++p)
    split.planes[p] = {pairs[0][p], pairs[1][p], pairs[2][p], pairs[3][p]};
  return split;
}

// `row` is this lane's address for `ldmatrix` in the first plane, and the others follow at
// intervals of PLANE_BYTES.
template <u32 PLANES, u32 PLANE_BYTES, bool TRANSPOSED>
DEVICE Fragment<PLANES> load_fragment(u32 row) {
  Fragment<PLANES> fragment;
  fragment.planes[0] = ldmatrix<0, TRANSPOSED>(row);
  if constexpr (PLANES > 1) fragment.planes[1] = ldmatrix<PLANE_BYTES, TRANSPOSED>(row);
  if constexpr (PLANES > 2) fragment.planes[2] = ldmatrix<2 * PLANE_BYTES, TRANSPOSED>(row);
  return fragment;
}

// A 16 x 16 tile of f32 in a warp's registers. Pair p of a lane is in row g + p % 2 * 8, at columns
// 2t + p / 2 * 8 and the next. That is also the order of the registers in a plane of A.
struct Accumulator {
  float2 pairs[4];
};

// c + a b, with the layouts of `mma`. A sum can so start from zeros that take no registers.
DEVICE float4 multiply_add(uint4 a, uint2 b, float4 c) {
  float4 d;
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
      : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "f"(c.x), "f"(c.y), "f"(c.z),
        "f"(c.w));
  return d;
}

// Calls step(k) for each k below `depth`, which is at least 1. The first call is outside the loop.
template <class Step>
DEVICE void for_depth(u32 depth, Step step) {
  step(0);
#pragma unroll 1
  for (u32 k = 1; k < depth; ++k) step(k);
}

// Gives start + A B, where A is a row of `depth` tiles and B a column of as many, at least one.
// load_a(k) and load_b(k) give their k-th Fragments, and are called once for each k, in order.
// There are as many partial sums as planes, so that an MMA seldom waits for the one before it.
template <u32 PLANES, class LoadA, class LoadB>
DEVICE Accumulator tile_product(Accumulator start, u32 depth, LoadA load_a, LoadB load_b) {
  const float2(&p)[4] = start.pairs;
  float4 sums[PLANES][2] = {{{p[0].x, p[0].y, p[1].x, p[1].y}, {p[2].x, p[2].y, p[3].x, p[3].y}}};
  for_depth(depth, [&](u32 k) {
    const Fragment<PLANES> a = load_a(k), b = load_b(k);
#pragma unroll
    for (u32 i = 0; i < PLANES; ++i) {
#pragma unroll
      for (u32 j = 0; i + j < PLANES; ++j) {
        float4(&sum)[2] = sums[i == j ? 0 : i + j];
        sum[0] = multiply_add(a.planes[i], {b.planes[j].x, b.planes[j].y}, sum[0]);
        sum[1] = multiply_add(a.planes[i], {b.planes[j].z, b.planes[j].w}, sum[1]);
      }
    }
  });
  Accumulator result;
#pragma unroll
  for (u32 half = 0; half < 2; ++half) {
    float4 sum = sums[PLANES - 1][half];
#pragma unroll
    for (u32 i = PLANES - 1; i > 0; --i) {
      const float4 larger = sums[i - 1][half];
      sum = {sum.x + larger.x, sum.y + larger.y, sum.z + larger.z, sum.w + larger.w};
    }
    result.pairs[2 * half] = {sum.x, sum.y}, result.pairs[2 * half + 1] = {sum.z, sum.w};
  }
  return result;
}

// The sums of rows g and g + 8 of such an A, as its product with ones.
template <u32 PLANES, class LoadA>
DEVICE float2 row_sums(u32 depth, LoadA load_a) {
  constexpr u32 ONES = 0x3f803f80;
  float4 sums[PLANES] = {};
  for_depth(depth, [&](u32 k) {
    const Fragment<PLANES> a = load_a(k);
#pragma unroll
    for (u32 i = 0; i < PLANES; ++i) sums[i] = multiply_add(a.planes[i], {ONES, ONES}, sums[i]);
  });
  float2 sum = {sums[PLANES - 1].x, sums[PLANES - 1].z};
#pragma unroll
  for (u32 i = PLANES - 1; i > 0; --i) sum = {sum.x + sums[i - 1].x, sum.y + sums[i - 1].z};
  return sum;
}

// A 16 x 8 operand. A plane is a `b` of `mma`.
template <u32 PLANES>
struct NarrowFragment {
  uint2 planes[PLANES];
};

template <u32 PLANES, u32 PLANE_BYTES, bool TRANSPOSED>
DEVICE NarrowFragment<PLANES> load_narrow_fragment(u32 row) {
  NarrowFragment<PLANES> fragment;
#pragma unroll
  for (u32 i = 0; i < PLANES; ++i)
    fragment.planes[i] = ldmatrix_x2<TRANSPOSED>(row + i * PLANE_BYTES);
  return fragment;
}

// A 16 x 8 tile of f32, which is a `sum` of `mma`. It has the partial sums of `tile_product`.
template <u32 PLANES>
struct NarrowAccumulator {
  float4 sums[PLANES];

  DEVICE void add_product(const Fragment<PLANES>& a, const NarrowFragment<PLANES>& b) {
#pragma unroll
    for (u32 i = 0; i < PLANES; ++i) {
#pragma unroll
      for (u32 j = 0; i + j < PLANES; ++j)
        mma<Bf16>(sums[i == j ? 0 : i + j], a.planes[i], b.planes[j]);
    }
  }

  DEVICE float4 total() const {
    float4 sum = sums[PLANES - 1];
#pragma unroll
    for (u32 i = PLANES - 1; i > 0; --i) {
      const float4 larger = sums[i - 1];
      sum = {sum.x + larger.x, sum.y + larger.y, sum.z + larger.z, sum.w + larger.w};
    }
    return sum;
  }
};
