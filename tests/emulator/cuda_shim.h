// The part of CUDA C++ that the kernels use, for a host compiler.
#pragma once
#include <math.h>

#include <cstring>

#include "registry.h"
#include "wmma.h"

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)

#define threadIdx (::emulator::thread_index)
#define blockIdx (::emulator::block_index)
#define blockDim (::emulator::block_size)
#define gridDim (::emulator::grid_size)

#define EMULATOR_SITE (::emulator::Site{__FILE__, __LINE__})
#define __syncthreads() ::emulator::barrier(EMULATOR_SITE)
#define __syncwarp() ::emulator::exchange(0xffffffffu, 0, 0, EMULATOR_SITE)
#define __shfl_xor_sync(mask, value, distance) \
  ::emulator::shuffle(mask, value, (threadIdx.x % 32) ^ (distance), EMULATOR_SITE)
#define __shfl_up_sync(mask, value, distance) \
  ::emulator::shuffle(mask, value, threadIdx.x % 32 - (distance), EMULATOR_SITE)

namespace emulator {
// As on a card, a lane whose source is out of range gets its own value back.
template <class T>
T shuffle(unsigned mask, T value, unsigned source, Site site) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, source < 32 ? source : threadIdx.x % 32, site);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
}  // namespace emulator

template <class T>
T& block_shared() {
  static char key;
  return *static_cast<T*>(emulator::static_shared(&key, sizeof(T), alignof(T)));
}
inline unsigned char* dynamic_shared() {
  return static_cast<unsigned char*>(emulator::dynamic_shared());
}

struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }

inline float __uint_as_float(unsigned bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Byte i of the result is the byte of (high, low) that nibble i of the selector names.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return unsigned(bytes >> (selector >> 4 * i & 7) * 8 & 0xff); };
  return pick(0) | pick(1) << 8 | pick(2) << 16 | pick(3) << 24;
}

// Only integers: a floating-point atomic would make results depend on the order of threads.
inline unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) {
  return (*at += value) - value;
}
