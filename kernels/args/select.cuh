// The arguments of `readout`, `top-scores`, `first-fire` and `threshold-sweep`.
#pragma once
#include "common.cuh"

struct ReadoutArgs {
  const float* scores;   // [model][head][rows]
  const Sample* listed;  // [group][rows]
  const u32* rules;      // [model]
  float* confidence;     // [model][rows]
  u8* wrong;             // [model][rows]: the answer is not the cloud's answer
  u32 models, per_group, heads, rows;
};

struct TopArgs {
  const float* confidence;  // [model][rows]
  const u8* only;           // [model][rows], or null for all rows
  float* scratch;           // [model][padded]
  float* thresholds;        // [model][count]
  u32 rows, padded;         // padded: a power of two, at least rows
  u32 count;
};

struct FirstFireArgs {
  const float* confidence;  // [model][rows]
  const float* thresholds;  // [model][count], falling
  u32* first;               // [model][rows]
  u32 models, rows, count, inclusive;
};

struct Pair {
  u32 one, other;  // models; `other` may be NONE
};

struct Limit {
  u32 indices, wrong;  // a target allows indices below the first, and this many wrong answers
};

struct Best {
  u32 local, wrong, pair, index;
};

struct SweepArgs {
  const u32* first;     // [model][rows]
  const u8* wrong;      // [model][rows]
  const Pair* pairs;    // [pair_count]
  const Limit* limits;  // [target]
  u64* scratch;         // [block][count], for the plain and global variants
  Best* pair_bests;     // [target][pair_count]
  Best* bests;          // [target]
  u32 rows, count, pair_count, targets;
};
constexpr u32 RADIX_THREADS = 1024, RADIX_BITS = 11;

// The dynamic shared memory of `top_scores_radix`, in bytes: two bins of the histogram for each
// thread, and then the keys that it keeps.
struct RadixShared {
  u32 kept;
  u32 keys = 8 * RADIX_THREADS;
  u32 bytes = keys + 4 * kept;
};
