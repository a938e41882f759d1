// Half, bf16 and the part of nvcuda::wmma that the kernels use.
//
// A fragment shows no elements, so no kernel can rely on their layout: here lane 0 holds the whole
// matrix. Every lane of a warp must reach a load, a product or a store, with the same arguments.
// Sums round to nearest, where a card's may truncate.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "scheduler.h"

struct __half {
  uint16_t bits;
};

struct __nv_bfloat16 {
  uint16_t bits;
};

namespace emulator {

inline uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float float_of(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Drops the low bits, to nearest with ties to even.
inline uint32_t shift_to_even(uint32_t bits, int by) {
  return (bits + (1u << (by - 1)) - 1 + (bits >> by & 1)) >> by;
}

// What a tensor core makes of an operand. Of a float it ignores the 13 low bits, so a kernel that
// forgets to round to tf32 gets other sums.
inline float operand(float value) { return float_of(bits_of(value) & ~0x1fffu); }
inline float operand(__nv_bfloat16 value) { return float_of(uint32_t{value.bits} << 16); }
inline float operand(__half value) {
  const uint32_t size = value.bits & 0x7fff, sign = uint32_t(value.bits & 0x8000) << 16;
  const uint32_t tiny = bits_of(float(int(size)) * 0x1p-24f);
  const uint32_t rest = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
  return float_of(sign | (size < 0x400 ? tiny : rest));
}

// Waits for the warp, and says whether this lane is the one that does the work.
inline bool gather(uint64_t arguments, Site site) {
  if (exchange(0xffffffffu, arguments, 0, site) != arguments) {
    report("the lanes give wmma different arguments", site);
  }
  return thread_index.x % 32 == 0;
}

template <class T>
bool gather_at(const T* matrix, unsigned pitch, Site site) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(matrix);
  if (address % 32) report("wmma's matrix does not start on 32 bytes", site);
  if (pitch * sizeof(T) % 16) report("wmma's leading dimension is no multiple of 16 bytes", site);
  return gather(address ^ uint64_t{pitch} << 48, site);
}

}  // namespace emulator

inline float __half2float(__half value) { return emulator::operand(value); }
inline float __bfloat162float(__nv_bfloat16 value) { return emulator::operand(value); }

inline __half __float2half_rn(float value) {
  const uint32_t bits = emulator::bits_of(value), size = bits & 0x7fffffff;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return {0x7fff};
  const uint32_t rounded = magnitude >= 65520.0f ? 0x7c00
                           : magnitude < 0x1p-14f
                               ? uint32_t(std::nearbyint(magnitude * 0x1p24f))
                               : emulator::shift_to_even(size - (112u << 23), 13);
  return {uint16_t((bits >> 16 & 0x8000) | rounded)};
}

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  if (std::isnan(value)) return {0x7fff};
  return {uint16_t(emulator::shift_to_even(emulator::bits_of(value), 16))};
}

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision {
struct tf32;
}
enum layout_t { mem_row_major, mem_col_major };

// To nearest, with ties away from zero.
inline float __float_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return emulator::float_of((emulator::bits_of(value) + 0x1000) & ~0x1fffu);
}

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  using Stored = std::conditional_t<std::is_same_v<T, precision::tf32>, float, T>;
  static constexpr int ROWS = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int COLUMNS = std::is_same_v<Use, matrix_a> ? K : N;
  // nvcc has no such member, so a kernel that names it does not build.
  float emulated[ROWS][COLUMNS];
};

template <int M, int N, int K>
void fill_fragment(fragment<accumulator, M, N, K, float>& sum, float value) {
  if (emulator::thread_index.x % 32 != 0) return;
  for (auto& row : sum.emulated) {
    for (float& element : row) element = value;
  }
}

template <class Use, int M, int N, int K, class T, class Layout>
void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& to,
                      const typename fragment<Use, M, N, K, T, Layout>::Stored* matrix,
                      unsigned pitch, emulator::Site site = {__builtin_FILE(), __builtin_LINE()}) {
  if (!emulator::gather_at(matrix, pitch, site)) return;
  constexpr bool by_rows = std::is_same_v<Layout, row_major>;
  const int lines = by_rows ? to.ROWS : to.COLUMNS, length = by_rows ? to.COLUMNS : to.ROWS;
  for (int line = 0; line < lines; ++line, matrix += pitch) {
    for (int i = 0; i < length; ++i) {
      (by_rows ? to.emulated[line][i] : to.emulated[i][line]) = emulator::operand(matrix[i]);
    }
  }
}

template <int M, int N, int K>
void store_matrix_sync(float* matrix, const fragment<accumulator, M, N, K, float>& from,
                       unsigned pitch, layout_t layout,
                       emulator::Site site = {__builtin_FILE(), __builtin_LINE()}) {
  if (!emulator::gather_at(matrix, pitch, site)) return;
  for (int i = 0; i < M; ++i) {
    for (int j = 0; j < N; ++j) {
      matrix[layout == mem_row_major ? i * pitch + j : j * pitch + i] = from.emulated[i][j];
    }
  }
}

// d = a * b + c. It touches only fragments, so the sanitisers have nothing to find in it.
template <int M, int N, int K, class T, class LayoutA, class LayoutB>
__attribute__((no_sanitize("address", "undefined", "bounds-strict"))) void mma_sync(
    fragment<accumulator, M, N, K, float>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
    const fragment<matrix_b, M, N, K, T, LayoutB>& b,
    const fragment<accumulator, M, N, K, float>& c,
    emulator::Site site = {__builtin_FILE(), __builtin_LINE()}) {
  if (!emulator::gather(0, site)) return;
  typedef float Row __attribute__((vector_size(16 * sizeof(float)), aligned(sizeof(float))));
  static_assert(sizeof(Row) == N * sizeof(float));
  for (int i = 0; i < M; ++i) {
    Row sum = *reinterpret_cast<const Row*>(c.emulated[i]);
    for (int k = 0; k < K; ++k) {
      sum += a.emulated[i][k] * *reinterpret_cast<const Row*>(b.emulated[k]);
    }
    *reinterpret_cast<Row*>(d.emulated[i]) = sum;
  }
}

}  // namespace nvcuda::wmma
