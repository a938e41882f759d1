// Scalar instructions against the host. nvcc makes a kernel of each case's first expression, and
// the host's compiler a function of its second. Most references are not ours: C++ itself, the C
// library's rounding modes, and NVIDIA's host versions of its small floats.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

using u32 = unsigned;
using u64 = unsigned long long;
using s64 = long long;
using s128 = __int128;
using u128 = unsigned __int128;

template <class To, class From>
__host__ __device__ To bits(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// All NaNs are one result.
template <class T>
__host__ __device__ u64 result(T value) {
  return bits<u64>(value);
}
__host__ __device__ inline u64 result(float v) { return v != v ? ~0ull : bits<u64>(v); }
__host__ __device__ inline u64 result(double v) { return v != v ? ~0ull : bits<u64>(v); }
__host__ __device__ inline u64 result(__half v) { return result(__half2float(v)); }
__host__ __device__ inline u64 result(__nv_bfloat16 v) { return result(__bfloat162float(v)); }
__host__ __device__ inline u64 result(__half2 v) { return result(v.x) * 3 + result(v.y); }
__host__ __device__ inline u64 result(__nv_bfloat162 v) { return result(v.x) * 3 + result(v.y); }

#define OPERANDS(T)                                                            \
  [[maybe_unused]] const T a = bits<T>(in[3 * i]), b = bits<T>(in[3 * i + 1]), \
                           c = bits<T>(in[3 * i + 2])

// A case's name starts with its kind of input and, after a second underscore, its tolerance.
#ifdef __CUDACC__
#define CASE(name, T, device, host)                          \
  extern "C" __global__ void name(const u64* in, u64* out) { \
    const u32 i = blockIdx.x * blockDim.x + threadIdx.x;     \
    OPERANDS(T);                                             \
    out[i] = result(device);                                 \
  }
#define PTX(To, constraint, text, ...)           \
  [&] {                                          \
    To d;                                        \
    asm(text : "=" constraint(d) : __VA_ARGS__); \
    return d;                                    \
  }()
#else
#define CASE(name, T, device, host)                          \
  extern "C" void name(const u64* in, u64* out, u32 count) { \
    for (u32 i = 0; i < count; ++i) {                        \
      OPERANDS(T);                                           \
      out[i] = result(host);                                 \
    }                                                        \
  }
using std::max, std::min;

// `volatile` keeps the arithmetic between the two changes of mode.
template <class T, class Work>
auto rounding(int mode, T a, T b, T c, Work work) {
  const volatile T x = a, y = b, z = c;
  fesetround(mode);
  const volatile auto value = work(x, y, z);
  fesetround(FE_TONEAREST);
  return +value;
}

template <class To>
To clamped(long double value) {
  using Limits = std::numeric_limits<To>;
  return value < Limits::min() ? Limits::min() : value > Limits::max() ? Limits::max() : To(value);
}

template <class Part, class Work>
u32 by_parts(u32 a, u32 b, Work work) {
  constexpr u32 BITS = 8 * sizeof(Part);
  u32 all = 0;
  for (u32 at = 0; at < 32; at += BITS)
    all |= (work(Part(a >> at), Part(b >> at)) & ((1u << BITS) - 1)) << at;
  return all;
}

template <class A, class B>
int dot(u32 a, u32 b, u32 sum) {
  for (u32 i = 0; i < 4 / sizeof(A); ++i) sum += A(a >> 8 * sizeof(A) * i) * B(b >> 8 * i);
  return sum;
}

u64 reversed(u64 value, int count) {
  u64 mirror = 0;
  for (int bit = 0; bit < count; ++bit) mirror = mirror << 1 | (value >> bit & 1);
  return mirror;
}

// These three follow the PTX manual's own pseudocode.
u32 permuted(u32 a, u32 b, u32 selector) {
  u32 all = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const unsigned char byte = (u64(b) << 32 | a) >> 8 * (selector & 7);
    all |= (selector & 8 ? byte >> 7 ? 0xffu : 0u : byte) << 8 * i;
  }
  return all;
}

u32 extracted(u32 a, u32 start, u32 length, bool is_signed) {
  const u32 sign = is_signed && length ? a >> min(start + length - 1, 31u) & 1 : 0;
  u32 field = 0;
  for (u32 i = 0; i < 32; ++i)
    field |= (i < length && start + i < 32 ? a >> (start + i) & 1 : sign) << i;
  return field;
}

u32 inserted(u32 field, u32 base, u32 start, u32 length) {
  for (u32 i = 0; i < length && start + i < 32; ++i) {
    base = (base & ~(1u << (start + i))) | (field >> i & 1) << (start + i);
  }
  return base;
}
#endif

#define SAME(name, T, expression) CASE(name, T, expression, expression)

#define INTEGERS(n, T)                                                                   \
  SAME(int_sum_##n, T, T(a* b + c - (a ^ ~b) + (b & c | a)))                             \
  SAME(int_quotient_##n, T, b&& T(b + 1) ? T(a / b + 3 * (c % b)) : T(0))                \
  SAME(int_by_constant_##n, T, T(a / 7 + b % 1000))                                      \
  SAME(int_shift_##n, T, T((a >> (b & (8 * sizeof a - 1))) ^ u64(c) << (b & 7)))         \
  SAME(int_order_##n, T, (a < b) + 2 * (b >= c) + 4 * (a == c) + 8 * u64(a > c ? b : c)) \
  SAME(int_widen_##n, T, s64(a) + s64(short(b)) * int8_t(c))                             \
  SAME(int_to_float_##n, T, result(float(a)) ^ result(double(b)))
INTEGERS(s8, int8_t)
INTEGERS(s16, short)
INTEGERS(u16, uint16_t)
INTEGERS(s32, int)
INTEGERS(u32, u32)
INTEGERS(s64, s64)
INTEGERS(u64, u64)

SAME(int_extremes, int, max(a, b) ^ min(u32(b), u32(c)) ^ abs(c | 1))
SAME(int_128_bits, u64, u64((u128(a) * b + (u128(c) << 64 | a) - b) >> 50))
SAME(int_128_bit_quotient, u64, u64((u128(a) << 40 | c) / (b | 1)))
CASE(int_high_32, int, __mulhi(a, b) ^ __umulhi(b, c),
     u32(s64(a) * b >> 32 ^ u64(u32(b)) * u32(c) >> 32))
CASE(int_high_64, s64, __mul64hi(a, b) ^ __umul64hi(b, c),
     u64(s128(a) * b >> 64 ^ u128(u64(b)) * u64(c) >> 64))
CASE(int_mul24, int, __mul24(a, b) ^ __umul24(b, c),
     u32((a << 8 >> 8) * (b << 8 >> 8) ^ (b & 0xffffff) * (c & 0xffffff)))
CASE(int_sad, int, __sad(a, b, c), u32(std::abs(s64(a) - b) + c))
CASE(int_population, u64, __popc(a) + 64 * __popcll(b),
     __builtin_popcount(a) + 64 * __builtin_popcountll(b))
CASE(int_leading, u64, __clz(a) + 64 * __clzll(b),
     (u32(a) ? __builtin_clz(a) : 32) + 64 * (b ? __builtin_clzll(b) : 64))
CASE(int_first, u64, __ffs(a) + 64 * __ffsll(b), __builtin_ffs(a) + 64 * __builtin_ffsll(b))
CASE(int_reverse, u64, __brev(a) ^ __brevll(b), reversed(a, 32) ^ reversed(b, 64))
CASE(int_funnel, u32, __funnelshift_l(a, b, c) ^ __funnelshift_rc(a, b, c % 40),
     u32((u64(b) << 32 | a) << c % 32 >> 32 ^ (u64(b) << 32 | a) >> min(c % 40, 32u)))
CASE(int_long_shift, int, PTX(int, "r", "shr.s32 %0, %1, %2;", "r"(a), "r"(b & 63)),
     a >> min(b & 63, 31))
CASE(int_prmt, u32, PTX(u32, "r", "prmt.b32 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c)),
     permuted(a, b, c))
CASE(int_prmt_constant, u32, PTX(u32, "r", "prmt.b32 %0, %1, %2, 0xd2b4;", "r"(a), "r"(b)),
     permuted(a, b, 0xd2b4))
CASE(int_prmt_forward, u32, PTX(u32, "r", "prmt.b32.f4e %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c)),
     u32((u64(b) << 32 | a) >> c % 4 * 8))
CASE(int_bfe, u32, PTX(u32, "r", "bfe.u32 %0, %1, %2, %3;", "r"(a), "r"(b % 40), "r"(c % 40)),
     extracted(a, b % 40, c % 40, false))
CASE(int_bfe_signed, u32,
     PTX(u32, "r", "bfe.s32 %0, %1, %2, %3;", "r"(a), "r"(b % 40), "r"(c % 40)),
     extracted(a, b % 40, c % 40, true))
CASE(int_bfi, u32,
     PTX(u32, "r", "bfi.b32 %0, %1, %2, %3, %4;", "r"(a), "r"(b), "r"(c % 40), "r"(c % 37)),
     inserted(a, b, c % 40, c % 37))
CASE(int_lop3, u32, PTX(u32, "r", "lop3.b32 %0, %1, %2, %3, 0x1a;", "r"(a), "r"(b), "r"(c)),
     ((a & b) | c) ^ a)
CASE(int_add_saturating, int, PTX(int, "r", "add.sat.s32 %0, %1, %2;", "r"(a), "r"(b)),
     clamped<int>(s64(a) + b))
CASE(int_saturate, int, PTX(int, "r", "cvt.sat.s8.s32 %0, %1;", "r"(a >> 22)),
     int(clamped<int8_t>(a >> 22)))
CASE(int_pack, int,
     PTX(u32, "r", "cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;", "r"(a >> 22), "r"(b >> 22), "r"(c)),
     u32(c) << 16 | clamped<uint8_t>(a >> 22) << 8 | clamped<uint8_t>(b >> 22))
CASE(int_dp4a, u32, __dp4a(int(a), int(b), int(c)) ^ __dp4a(a, c, b),
     (dot<int8_t, int8_t>(a, b, c) ^ dot<uint8_t, uint8_t>(a, c, b)))
CASE(int_dp4a_mixed, u32, PTX(int, "r", "dp4a.u32.s32 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c)),
     (dot<uint8_t, int8_t>(a, b, c)))
CASE(int_dp2a, int, __dp2a_lo(a, b, c) ^ __dp2a_hi(a, c, b),
     (dot<short, int8_t>(a, b, c) ^ dot<short, int8_t>(a, u32(c) >> 16, b)))
CASE(int_bytes_add, u32, __vaddss4(a, b),
     by_parts<int8_t>(a, b, [](int x, int y) { return clamped<int8_t>(x + y); }))
CASE(int_bytes_gap, u32, __vabsdiffu4(a, b),
     by_parts<uint8_t>(a, b, [](int x, int y) { return abs(x - y); }))
CASE(int_bytes_sad, u32, __vsads4(a, b),
     (dot<uint8_t, uint8_t>(by_parts<int8_t>(a, b, [](int x, int y) { return abs(x - y); }),
                            0x01010101, 0)))
CASE(int_bytes_less, u32, __vcmpltu4(a, b),
     by_parts<uint8_t>(a, b, [](int x, int y) { return -(x < y); }))
CASE(int_halves_max, u32, __vmaxs2(a, b),
     by_parts<short>(a, b, [](int x, int y) { return max(x, y); }))

#define IN_MODE(mode, expression) \
  rounding(mode, a, b, c, [](auto a, auto b, auto c) { return expression; })
#define DIRECTED(r, mode)                                                      \
  CASE(f32_add_##r, float, __fadd_##r(a, b), IN_MODE(mode, a + b))             \
  CASE(f32_sub_##r, float, __fsub_##r(a, b), IN_MODE(mode, a - b))             \
  CASE(f32_mul_##r, float, __fmul_##r(a, b), IN_MODE(mode, a* b))              \
  CASE(f32_fma_##r, float, __fmaf_##r(a, b, c), IN_MODE(mode, fmaf(a, b, c)))  \
  CASE(f32_div_##r, float, __fdiv_##r(a, b), IN_MODE(mode, a / b))             \
  CASE(f32_rcp_##r, float, __frcp_##r(a), IN_MODE(mode, 1 / a))                \
  CASE(f32_sqrt_##r, float, __fsqrt_##r(a), IN_MODE(mode, sqrtf(a)))           \
  CASE(f64_add_##r, double, __dadd_##r(a, b), IN_MODE(mode, a + b))            \
  CASE(f64_mul_##r, double, __dmul_##r(a, b), IN_MODE(mode, a* b))             \
  CASE(f64_fma_##r, double, __fma_##r(a, b, c), IN_MODE(mode, fma(a, b, c)))   \
  CASE(f64_div_##r, double, __ddiv_##r(a, b), IN_MODE(mode, a / b))            \
  CASE(f64_sqrt_##r, double, __dsqrt_##r(a), IN_MODE(mode, sqrt(a)))           \
  CASE(f64_narrow_##r, double, __double2float_##r(a), IN_MODE(mode, float(a))) \
  CASE(int_to_f32_##r, s64, __ll2float_##r(a), IN_MODE(mode, float(a)))        \
  CASE(int_to_f64_##r, s64, __ll2double_##r(a), IN_MODE(mode, double(a)))      \
  CASE(f32_to_s32_##r, float, __float2int_##r(a),                              \
       a != a ? 0 : clamped<int>(IN_MODE(mode, nearbyintf(a))))                \
  CASE(f32_to_u32_##r, float, __float2uint_##r(a),                             \
       a != a ? 0 : clamped<u32>(IN_MODE(mode, nearbyintf(a))))                \
  SAME(f32_to_f16_##r, float, __float2half_##r(a))                             \
  SAME(f32_to_bf16_##r, float, __float2bfloat16_##r(a))
DIRECTED(rn, FE_TONEAREST)
DIRECTED(rz, FE_TOWARDZERO)
DIRECTED(rd, FE_DOWNWARD)
DIRECTED(ru, FE_UPWARD)

SAME(f32_order, float,
     (a < b) + 2 * !(a <= c) + 4 * (b == c) + 8 * (a != b) + 16 * !(b > c) + 32 * (a < c || a > c))
SAME(f32_extremes, float, fminf(a, fmaxf(b, c)) + 0.0f)
SAME(f32_signs, float, b != b ? b : copysignf(fabsf(a), -b))
SAME(f32_whole, float,
     result(floorf(a)) ^ result(ceilf(b)) << 8 ^ result(rintf(c)) << 16 ^ result(roundf(a)) << 24)
SAME(f64_classes, double,
     std::isnan(a) + 2 * std::isinf(b) + 4 * std::isfinite(c) + 8 * std::signbit(a))
SAME(f32_remainder, float, fmodf(a, b))
CASE(f32_saturate, float, __saturatef(a), a > 0 ? min(a, 1.0f) : 0.0f)
CASE(f32_flush, float, PTX(float, "f", "mul.ftz.f32 %0, %1, 0f3F000000;", "f"(a)),
     fabsf(a / 2) < 0x1p-126f ? a * 0 : a / 2)
CASE(f32_max_nan, float, PTX(float, "f", "max.NaN.f32 %0, %1, %2;", "f"(a), "f"(b)) + 0.0f,
     (a != a || b != b ? NAN : fmaxf(a, b)) + 0.0f)
CASE(f32_to_tf32, float, PTX(u32, "r", "cvt.rna.tf32.f32 %0, %1;", "f"(std::isfinite(a) ? a : 0)),
     std::isfinite(a) ? bits<u32>(a) + 0x1000 & ~0x1fffu : 0)
SAME(f32_to_f16x2, float, __floats2half2_rn(a, b))
SAME(f32_to_bf16x2, float, __floats2bfloat162_rn(a, b))
SAME(f64_to_f16, double, __double2half(a))
SAME(f32_to_e4m3, float,
     a != a ? 0 : __nv_cvt_float2_to_fp8x2({a, a * 3}, __NV_SATFINITE, __NV_E4M3))
SAME(f32_to_e5m2, float,
     a != a ? 0 : __nv_cvt_float2_to_fp8x2({a, a * 3}, __NV_SATFINITE, __NV_E5M2))
SAME(int_from_e4m3, uint16_t, __half2(__nv_cvt_fp8x2_to_halfraw2(a, __NV_E4M3)))

#define SMALL_FLOATS(n, T, T2)                                               \
  SAME(int_arithmetic_##n, T, __hsub_rn(__hmul_rn(a, b), __habs(__hneg(c)))) \
  SAME(int_pairs_##n, T2, __hadd2_rn(__hmul2_rn(a, b), __hmax2(b, c)))       \
  SAME(int_compare_##n, T, __hlt(a, b) + 2 * __hgeu(b, c) + 4 * __hisnan(c)) \
  SAME(int_compare_pairs_##n, T2, result(__hlt2(a, b)) ^ __hgeu2_mask(b, c)) \
  SAME(int_to_int_##n, T, __hisnan(a) ? 0 : int(a))
SMALL_FLOATS(f16, __half, __half2)
SMALL_FLOATS(bf16, __nv_bfloat16, __nv_bfloat162)
CASE(int_fma_f16, __half, __hfma(a, b, c), __double2half(fma(double(float(a)), float(b), float(c))))

// CUDA's own library, whose long PTX tries many instructions together.
#define LIBRARY(function)                                                         \
  CASE(f32_##function##__near, float, function##f(a), float(function(double(a)))) \
  SAME(f64_##function##__near, double, function(a))
LIBRARY(sin)
LIBRARY(cos)
LIBRARY(tan)
LIBRARY(exp)
LIBRARY(expm1)
LIBRARY(log)
LIBRARY(log1p)
LIBRARY(tanh)
LIBRARY(atan)
LIBRARY(asin)
LIBRARY(erf)
LIBRARY(cbrt)
LIBRARY(log2)
LIBRARY(sinh)
CASE(f32_pow__near, float, powf(a, b), float(pow(double(a), double(b))))
SAME(f64_pow__near, double, pow(a, b))
CASE(f32_rsqrt__near, float, rsqrtf(a), float(1 / sqrt(double(a))))
