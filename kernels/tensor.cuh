// What the tensor-core kernels share. A precision says how an operand is rounded and kept in shared
// memory; sums are always f32. A GEMM is of 16 x K by K x 16, through the wmma API.
//
// A matrix must start on 32 bytes. The PTX manual ("Matrix Storage for WMMA") also has each of its
// lines start on a multiple of the size of a lane's fragment. That is 32 bytes for f16 operands and
// for sums, and 16 bytes for bf16 and tf32 operands.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <type_traits>

#include "common.cuh"

#if __CUDA_ARCH__ >= 700
namespace wmma = nvcuda::wmma;

constexpr u32 FRAGMENT = 16;

// Gradients are multiplied by GRADIENT_SCALE before they are rounded, and the sums divided by it.
// f16 needs that: it loses bits under 6e-5. The price is that a gradient of 256 overflows.
// `round_gradient` in src/runtime/precision.rs has the same number.
struct F16 {
  using Stored = __half;
  using Element = __half;
  static constexpr u32 K = 16, LINE_ALIGNMENT = 32;
  static constexpr float GRADIENT_SCALE = 256.0f;
  DEVICE static Stored round(float value) { return __float2half_rn(value); }
  DEVICE static float widen(Stored value) { return __half2float(value); }
};

#if __CUDA_ARCH__ >= 800
struct Bf16 {
  using Stored = __nv_bfloat16;
  using Element = __nv_bfloat16;
  static constexpr u32 K = 16, LINE_ALIGNMENT = 16;
  static constexpr float GRADIENT_SCALE = 1.0f;
  DEVICE static Stored round(float value) { return __float2bfloat16_rn(value); }
  DEVICE static float widen(Stored value) { return __bfloat162float(value); }
};

struct Tf32 {
  using Stored = float;
  using Element = wmma::precision::tf32;
  static constexpr u32 K = 8, LINE_ALIGNMENT = 16;
  static constexpr float GRADIENT_SCALE = 1.0f;
  DEVICE static Stored round(float value) { return wmma::__float_to_tf32(value); }
  DEVICE static float widen(Stored value) { return value; }
};
#endif

template <class P, class Layout>
using FragmentA =
    wmma::fragment<wmma::matrix_a, FRAGMENT, FRAGMENT, P::K, typename P::Element, Layout>;
template <class P, class Layout>
using FragmentB =
    wmma::fragment<wmma::matrix_b, FRAGMENT, FRAGMENT, P::K, typename P::Element, Layout>;
template <class P>
using FragmentC = wmma::fragment<wmma::accumulator, FRAGMENT, FRAGMENT, P::K, float>;

// The least padding of a line in shared memory, which spreads a fragment's lines over the banks.
template <class P>
constexpr u32 SKEW = P::LINE_ALIGNMENT / sizeof(typename P::Stored);

// Rounds four operands, and writes them with one store.
template <class P>
DEVICE void store_rounded(typename P::Stored* at, float4 v) {
  struct alignas(4 * sizeof(typename P::Stored)) Four {
    typename P::Stored of[4];
  };
  *reinterpret_cast<Four*>(at) = {{P::round(v.x), P::round(v.y), P::round(v.z), P::round(v.w)}};
}

#if __CUDA_ARCH__ >= 800
// Two 16-bit operands in a register, the first in its low half.
template <class P>
DEVICE u32 round_pair(float low, float high) {
  u32 pair;
  if constexpr (std::is_same_v<P, F16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class P>
DEVICE float2 widen_pair(u32 pair) {
  typename P::Stored halves[2];
  memcpy(halves, &pair, sizeof pair);
  return {P::widen(halves[0]), P::widen(halves[1])};
}

// 16 bytes of operands: the first four values, or in 16 bits the first eight.
template <class P>
DEVICE uint4 rounded(const float* values) {
  u32 words[4];
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    if constexpr (sizeof(typename P::Stored) == 4) {
      words[i] = __float_as_uint(P::round(values[i]));
    } else {
      words[i] = round_pair<P>(values[2 * i], values[2 * i + 1]);
    }
  }
  return {words[0], words[1], words[2], words[3]};
}
#endif
#endif
