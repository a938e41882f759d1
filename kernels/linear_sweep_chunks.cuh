// How the linear sweeps (linear_sweep.cuh) that keep their weights in registers go through a batch.
#pragma once
#include "linear_sweep.cuh"

constexpr u32 CHUNK = CHUNK_ROWS, MOST_HEADS = 3;

// Keeps the compiler from working a value out again at each use, or from keeping its parts.
DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The address of a row, in one multiply-add.
template <class T>
DEVICE const T* row_address(const T* first, u32 row, u32 row_bytes) {
  const T* address;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(row_bytes), "l"(first));
  return address;
}

// Walks through a launch's chunks. A loss that needs means over a batch of several chunks goes
// through the batch twice, and the first pass only takes the means.
struct Chunk {
  u32 step, first;  // first: its first row within the batch
  bool only_means;

  DEVICE u32 batch_rows(const SweepArgs& a) const { return min(a.batch, a.total - step * a.batch); }
  DEVICE u32 rows(const SweepArgs& a) const { return min(batch_rows(a) - first, CHUNK); }
  DEVICE bool is_last(const SweepArgs& a) const { return first + CHUNK >= batch_rows(a); }
  DEVICE Chunk next(const SweepArgs& a) const {
    if (!is_last(a)) return {step, first + CHUNK, only_means};
    return {step + !only_means, 0, a.two_passes && !only_means};
  }

  // The sample of a row. Past the list's end it is the last, whose gradient is dropped.
  DEVICE const Sample& sample_at(const SweepArgs& a, const Sample* list, u32 row) const {
    return *row_address(list, min(step * a.batch + first + row, a.total - 1), sizeof(Sample));
  }
  // That of row l + 32 `half`, in lane l.
  DEVICE const Sample& sample(const SweepArgs& a, const Sample* list, u32 half) const {
    return sample_at(a, list, threadIdx.x % WARP + half * WARP);
  }
  DEVICE uint2 row_numbers(const SweepArgs& a, const Sample* list) const {
    return {__ldg(&sample(a, list, 0).row), __ldg(&sample(a, list, 1).row)};
  }
};
