// The limits of a GPU, for the benchmarks to measure against.
#include "args/peak.cuh"
#include "mma.cuh"
#include "tensor.cuh"

// value = value * factor + addend, `rounds` times. A thread keeps 16 values in registers, so its
// FMAs never wait for each other.
KERNEL(256) peak_arithmetic(PeakArgs a) {
  const u64 thread = thread_in_grid(), threads = a.count / 16;
  if (thread >= threads) return;
  float v[16];
#pragma unroll
  for (u32 i = 0; i < 16; ++i) v[i] = a.values[i * threads + thread];
#pragma unroll 16
  for (u32 round = 0; round < a.rounds; ++round) {
#pragma unroll
    for (u32 i = 0; i < 16; ++i) v[i] = fmaf(v[i], a.factor, a.addend);
  }
#pragma unroll
  for (u32 i = 0; i < 16; ++i) a.values[i * threads + thread] = v[i];
}

// The same once, with one float4 for each thread: all of its time goes to memory.
KERNEL(256) peak_bandwidth(PeakArgs a) {
  const u64 at = thread_in_grid() * 4;
  if (at >= a.count) return;
  const float4 v = load4(a.values + at);
  store4(a.values + at, make_float4(fmaf(v.x, a.factor, a.addend), fmaf(v.y, a.factor, a.addend),
                                    fmaf(v.z, a.factor, a.addend), fmaf(v.w, a.factor, a.addend)));
}

#if __CUDA_ARCH__ >= 800

// Eight independent MMAs, `rounds` times. A's rows are the threads' values, and B is 1 / 16.
template <class P>
DEVICE void peak_mma(const TensorPeakArgs& a) {
  constexpr u32 CHAINS = 8;
  const float v = a.values[thread_in_grid()], u = 1.0f / 16;
  const float own[8] = {v, v, v, v, v, v, v, v}, sixteenths[8] = {u, u, u, u, u, u, u, u};
  const uint4 left = rounded<P>(own), right = rounded<P>(sixteenths);
  float4 sums[CHAINS] = {};
#pragma unroll 4
  for (u32 round = 0; round < a.rounds; ++round) {
#pragma unroll
    for (u32 i = 0; i < CHAINS; ++i) mma<P>(sums[i], left, {right.x, right.y});
  }
  float total = 0.0f;
#pragma unroll
  for (u32 i = 0; i < CHAINS; ++i) total += sums[i].x;
  a.values[thread_in_grid()] = -total / (CHAINS * a.rounds * P::K * u);
}

KERNEL(256) peak_mma_f16(TensorPeakArgs a) { peak_mma<F16>(a); }
KERNEL(256) peak_mma_bf16(TensorPeakArgs a) { peak_mma<Bf16>(a); }
KERNEL(256) peak_mma_tf32(TensorPeakArgs a) { peak_mma<Tf32>(a); }
#endif
