// Selection, from logits to the best candidate for each target.
//
// On each row a model gives an answer with a confidence, and fires where that passes a threshold.
// A candidate is one model or a pair, and an index into each one's falling list of thresholds. It
// answers locally where exactly one of its models fires.
#include "common.cuh"

constexpr u32 NONE = ~0u;

DEVICE float minus_infinity() { return __uint_as_float(0xff800000u); }

enum ScoreRule : u32 { FROM_BELOW, FROM_ABOVE, MARGIN, GATE_HIGH, GATE_LOW };

struct ReadoutArgs {
  const float* scores;   // [model][head][rows]
  const Sample* listed;  // [group][rows]
  const u32* rules;   // [model]
  float* confidence;     // [model][rows]
  u8* wrong;             // [model][rows]: the answer is not the cloud's answer
  u32 models, per_group, heads, rows;
};

// With z the first logit and t the second, and one thread for each (model, row):
//
//   rule         FROM_BELOW  FROM_ABOVE  MARGIN  GATE_HIGH  GATE_LOW
//   confidence   z           -z          |z|     t          -t
//   answer       1           0           z > 0   z > 0      z > 0
KERNEL(256) readout(ReadoutArgs a) {
  const u64 index = thread_in_grid(), model = index / a.rows;
  if (model >= a.models) return;
  const u32 row = index % a.rows, rule = a.rules[model];
  const float* z = a.scores + model * a.heads * a.rows + row;
  const float gate = rule >= GATE_HIGH ? z[a.rows] : *z;
  const bool negate = rule == FROM_ABOVE || rule == GATE_LOW;
  a.confidence[index] = rule == MARGIN ? fabsf(gate) : negate ? -gate : gate;
  const u32 answer = rule >= MARGIN ? *z > 0.0f : rule == FROM_BELOW;
  a.wrong[index] = answer != a.listed[model / a.per_group * a.rows + row].answer;
}

struct TopArgs {
  const float* confidence;  // [model][rows]
  const u8* only;           // [model][rows], or null for all rows
  float* scratch;           // [model][padded]
  float* thresholds;        // [model][count]
  u32 rows, padded;         // padded: a power of two, at least rows
  u32 count, unused;
};

// Each model's `count` largest confidences, falling; minus infinity where they run out.
// One thread block sorts one model with a bitonic network. It runs once for each method, on data
// that stays in L2, so it works in global memory and has no limit on the rows.
KERNEL(1024) top_scores(TopArgs a) {
  const u64 model = blockIdx.x;
  float* keys = a.scratch + model * a.padded;
  for (u32 i = threadIdx.x; i < a.padded; i += blockDim.x) {
    const bool counts = i < a.rows && (!a.only || a.only[model * a.rows + i]);
    // fmaxf turns NaN into minus infinity.
    keys[i] = counts ? fmaxf(a.confidence[model * a.rows + i], minus_infinity()) : minus_infinity();
  }
  for (u32 run = 2; run <= a.padded; run *= 2) {
    for (u32 distance = run / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (u32 pair = threadIdx.x; pair < a.padded / 2; pair += blockDim.x) {
        const u32 i = 2 * pair - (pair & (distance - 1));
        const float first = keys[i], second = keys[i + distance];
        if ((first < second) == ((i & run) == 0)) {
          keys[i] = second;
          keys[i + distance] = first;
        }
      }
    }
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < a.count; i += blockDim.x) {
    a.thresholds[model * a.count + i] = i < a.padded ? keys[i] : minus_infinity();
  }
}

struct FirstFireArgs {
  const float* confidence;  // [model][rows]
  const float* thresholds;  // [model][count], falling
  u32* first;               // [model][rows]
  u32 models, rows, count, inclusive;
};

// The first index at which a model fires on a row, or `count` if it never does.
// One thread bisects for each (model, row).
KERNEL(256) first_fire(FirstFireArgs a) {
  const u64 index = thread_in_grid(), model = index / a.rows;
  if (model >= a.models) return;
  const float confidence = a.confidence[index], *thresholds = a.thresholds + model * a.count;
  u32 low = 0, high = a.count;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (a.inclusive ? confidence >= thresholds[middle] : confidence > thresholds[middle]) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  a.first[index] = low;
}

struct Pair {
  u32 one, other;  // models; `other` may be NONE
};

struct Limit {
  u32 indices, wrong;  // a target allows indices below the first, and this many wrong answers
};

struct Best {
  u32 local, wrong, pair, index;
};

DEVICE Best no_candidate() { return {0, 0, NONE, NONE}; }

// More local answers, then fewer wrong ones, then the earlier pair and index: a total order, so
// the winner does not depend on how the search is shared out.
DEVICE Best better(Best p, Best q) {
  if (p.local != q.local) return p.local > q.local ? p : q;
  if (p.wrong != q.wrong) return p.wrong < q.wrong ? p : q;
  if (p.pair != q.pair) return p.pair < q.pair ? p : q;
  return p.index < q.index ? p : q;
}

constexpr u32 SWEEP_THREADS = 256, SWEEP_WARPS = SWEEP_THREADS / WARP;

struct WarpBests {
  Best of[SWEEP_WARPS];
};

// The block's best, in thread 0. It may be called again at once.
DEVICE Best block_best(Best best) {
  for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
    best = better(best, {__shfl_xor_sync(ALL_LANES, best.local, distance),
                         __shfl_xor_sync(ALL_LANES, best.wrong, distance),
                         __shfl_xor_sync(ALL_LANES, best.pair, distance),
                         __shfl_xor_sync(ALL_LANES, best.index, distance)});
  }
  WarpBests& bests = block_shared<WarpBests>();
  if (threadIdx.x % WARP == 0) bests.of[threadIdx.x / WARP] = best;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (u32 warp = 1; warp < SWEEP_WARPS; ++warp) best = better(best, bests.of[warp]);
  }
  __syncthreads();
  return best;
}

struct WarpCounts {
  u64 of[SWEEP_WARPS];
};

// The sum of `value` over the threads before this one. A barrier must pass between two calls.
DEVICE u64 sum_before(u64 value) {
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  u64 through = value;
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    const u64 lower = __shfl_up_sync(ALL_LANES, through, distance);
    if (lane >= distance) through += lower;
  }
  WarpCounts& counts = block_shared<WarpCounts>();
  if (lane == WARP - 1) counts.of[warp] = through;
  __syncthreads();
  for (u32 earlier = 0; earlier < warp; ++earlier) through += counts.of[earlier];
  return through - value;
}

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

struct Run {
  u32 begin, end;
};

// The indices that this thread scores.
DEVICE Run own_run(const SweepArgs& a) {
  const u32 length = (a.count + SWEEP_THREADS - 1) / SWEEP_THREADS;
  const u32 begin = min(threadIdx.x * length, a.count);
  return {begin, min(begin + length, a.count)};
}

// Writes pair p's best index for each target. The counts at index i of a thread's run are `before`
// plus the run's steps up to i: local answers in the low half, and wrong ones in the high half.
DEVICE void pick_bests(const SweepArgs& a, u32 p, const u64* steps, Run run, u64 before) {
  for (u32 target = 0; target < a.targets; ++target) {
    const Limit limit = a.limits[target];
    Best best = no_candidate();
    u64 counts = before;
    for (u32 i = run.begin; i < min(run.end, limit.indices); ++i) {
      counts += steps[i];
      const Best here = {u32(counts), u32(counts >> 32), p, i};
      if (here.local > 0 && here.wrong <= limit.wrong) best = better(best, here);
    }
    best = block_best(best);
    if (threadIdx.x == 0) a.pair_bests[u64(target) * a.pair_count + p] = best;
  }
}

// The plain variant counts each index's rows afresh, so its work is rows times indices.
// A thread block takes one pair at a time, and a thread a run of indices.
KERNEL(SWEEP_THREADS) threshold_sweep_plain(SweepArgs a) {
  u64* steps = a.scratch + u64(blockIdx.x) * a.count;
  const Run run = own_run(a);
  for (u32 p = blockIdx.x; p < a.pair_count; p += gridDim.x) {
    const Pair pair = a.pairs[p];
    u64 previous = 0;
    for (u32 i = run.begin; i < run.end; ++i) {
      u64 counts = 0;
      for (u32 r = 0; r < a.rows; ++r) {
        const u64 one = u64(pair.one) * a.rows + r, other = u64(pair.other) * a.rows + r;
        const bool one_fires = a.first[one] <= i;
        const bool other_fires = pair.other != NONE && a.first[other] <= i;
        if (one_fires != other_fires) counts += 1 + (u64(a.wrong[one_fires ? one : other]) << 32);
      }
      steps[i] = counts - previous;
      previous = counts;
    }
    pick_bests(a, p, steps, run, 0);
  }
}

// Scores every index of a pair in one pass over the rows. A row on which the two models first fire
// at indices i and j is local on [min(i, j), max(i, j)), with the earlier model's answer. So mark
// both ends in a difference array, and take its prefix sums. An entry holds the local count in its
// low half and the wrong count in its high half; borrows between the halves cancel in the sums.
// Integer atomics commute, so the result is exact and the same in every run.
//
// A thread block takes one pair at a time: threads share out the rows, then runs of indices.
DEVICE void sweep_pairs(const SweepArgs& a, u64* steps) {
  const auto [begin, end] = own_run(a);
  for (u32 p = blockIdx.x; p < a.pair_count; p += gridDim.x) {
    for (u32 i = begin; i < end; ++i) steps[i] = 0;
    __syncthreads();
    const Pair pair = a.pairs[p];
    for (u32 r = threadIdx.x; r < a.rows; r += SWEEP_THREADS) {
      const u64 one = u64(pair.one) * a.rows + r, other = u64(pair.other) * a.rows + r;
      const u32 i = a.first[one], j = pair.other == NONE ? a.count : a.first[other];
      if (i == j) continue;
      const u64 mark = 1 + (u64(a.wrong[i < j ? one : other]) << 32);
      atomicAdd(&steps[min(i, j)], mark);
      if (max(i, j) < a.count) atomicAdd(&steps[max(i, j)], 0 - mark);
    }
    __syncthreads();
    u64 in_run = 0;
    for (u32 i = begin; i < end; ++i) in_run += steps[i];
    const u64 before = sum_before(in_run);
    pick_bests(a, p, steps, {begin, end}, before);
  }
}

// The difference array is in global memory, so any number of thresholds fits.
KERNEL(SWEEP_THREADS) threshold_sweep_global(SweepArgs a) {
  sweep_pairs(a, a.scratch + u64(blockIdx.x) * a.count);
}

// The difference array is in shared memory, at 8 bytes for each threshold.
KERNEL(SWEEP_THREADS) threshold_sweep_shared(SweepArgs a) {
  sweep_pairs(a, reinterpret_cast<u64*>(dynamic_shared()));
}

// The best over all pairs, with one thread block for each target.
KERNEL(SWEEP_THREADS) best_pair(SweepArgs a) {
  Best best = no_candidate();
  for (u32 p = threadIdx.x; p < a.pair_count; p += SWEEP_THREADS) {
    best = better(best, a.pair_bests[u64(blockIdx.x) * a.pair_count + p]);
  }
  best = block_best(best);
  if (threadIdx.x == 0) a.bests[blockIdx.x] = best;
}
