// Selection, from logits to the best candidate for each target.
//
// On each row a model gives an answer with a confidence, and fires where that passes a threshold.
// A candidate is one model or a pair, and an index into each one's falling list of thresholds. It
// answers locally where exactly one of its models fires.
#include "args/select.cuh"
#include "common.cuh"

constexpr u32 NONE = ~0u;

DEVICE float minus_infinity() { return __uint_as_float(0xff800000u); }

template <class T>
struct WarpCounts {
  T of[WARP];
};

// The sum of `value` over the threads before this one. A barrier must pass between two calls.
template <class T>
DEVICE T sum_before(T value) {
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  T through = value;
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    const T lower = __shfl_up_sync(ALL_LANES, through, distance);
    if (lane >= distance) through += lower;
  }
  WarpCounts<T>& counts = block_shared<WarpCounts<T>>();
  if (lane == WARP - 1) counts.of[warp] = through;
  __syncthreads();
  for (u32 earlier = 0; earlier < warp; ++earlier) through += counts.of[earlier];
  return through - value;
}

enum ScoreRule : u32 { FROM_BELOW, FROM_ABOVE, MARGIN, GATE_HIGH, GATE_LOW };

// With z the first logit and t the second:
//
//   rule         FROM_BELOW  FROM_ABOVE  MARGIN  GATE_HIGH  GATE_LOW
//   confidence   z           -z          |z|     t          -t
//   answer       1           0           z > 0   z > 0      z > 0
DEVICE float confidence_of(u32 rule, const float* z, u32 rows) {
  const float gate = rule >= GATE_HIGH ? z[rows] : *z;
  const bool negate = rule == FROM_ABOVE || rule == GATE_LOW;
  return rule == MARGIN ? fabsf(gate) : negate ? -gate : gate;
}
DEVICE u32 answer_of(u32 rule, const float* z) {
  return rule >= MARGIN ? *z > 0.0f : rule == FROM_BELOW;
}

// One thread takes each (model, row).
KERNEL(256) readout(ReadoutArgs a) {
  const u64 index = thread_in_grid(), model = index / a.rows;
  if (model >= a.models) return;
  const u32 row = index % a.rows, rule = a.rules[model];
  const float* z = a.scores + model * a.heads * a.rows + row;
  a.confidence[index] = confidence_of(rule, z, a.rows);
  a.wrong[index] = answer_of(rule, z) != a.listed[model / a.per_group * a.rows + row].answer;
}

// Most of the plain variant's instructions find the model and its pointers. Here a thread block
// takes 2,048 rows of one model, so a thread finds them once for eight rows.
KERNEL(256) readout_strided(ReadoutArgs a) {
  constexpr u32 EACH = 8, BLOCK_ROWS = EACH * 256;
  const u32 blocks = (a.rows + BLOCK_ROWS - 1) / BLOCK_ROWS, model = blockIdx.x / blocks;
  const u32 first = blockIdx.x % blocks * BLOCK_ROWS + threadIdx.x, rule = a.rules[model];
  const u64 index = u64(model) * a.rows + first;
  const float* z = a.scores + u64(model) * a.heads * a.rows + first;
  const Sample* listed = a.listed + u64(model / a.per_group) * a.rows + first;
#pragma unroll
  for (u32 i = 0; i < BLOCK_ROWS; i += 256) {
    if (first + i >= a.rows) return;
    const float confidence = confidence_of(rule, z + i, a.rows);
    a.wrong[index + i] = answer_of(rule, z + i) != listed[i].answer;
    a.confidence[index + i] = confidence;
  }
}

// Sorts a power of two of keys with a bitonic network, into falling order. It starts and ends with
// a barrier.
DEVICE void sort_falling(float* keys, u32 count) {
  for (u32 run = 2; run <= count; run *= 2) {
    for (u32 distance = run / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (u32 pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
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
}

// Each model's `count` largest confidences, falling; minus infinity where they run out.
// One thread block takes one model. This variant sorts all of its rows in global memory, and so has
// no limit on their number.
KERNEL(1024) top_scores(TopArgs a) {
  const u64 model = blockIdx.x;
  float* keys = a.scratch + model * a.padded;
  for (u32 i = threadIdx.x; i < a.padded; i += blockDim.x) {
    const bool counts = i < a.rows && (!a.only || a.only[model * a.rows + i]);
    // fmaxf turns NaN into minus infinity.
    keys[i] = counts ? fmaxf(a.confidence[model * a.rows + i], minus_infinity()) : minus_infinity();
  }
  sort_falling(keys, a.padded);
  for (u32 i = threadIdx.x; i < a.count; i += blockDim.x) {
    a.thresholds[model * a.count + i] = i < a.padded ? keys[i] : minus_infinity();
  }
}

// An integer that falls as the float rises. It is its own inverse on bits.
DEVICE u32 falling(u32 bits) { return bits ^ (u32(~(int(bits) >> 31)) >> 1); }

// What the radix selection knows so far: the top bits of the last wanted key, how many of the keys
// that start so are wanted, and how many of them are not.
struct Cut {
  u32 prefix, wanted, spare;
};

// Calls `visit` with each row's key. A NaN, or a row that `only` leaves out, is minus infinity.
template <class Visit>
DEVICE void each_key(const TopArgs& a, Visit visit) {
  const u64 first = u64(blockIdx.x) * a.rows + threadIdx.x;
  const float* confidence = a.confidence + first;
  // With no `only` any bytes will do, and reading them is cheaper than a branch.
  const u8* only = (a.only ? a.only : reinterpret_cast<const u8*>(a.confidence)) + first;
  const u32 all = !a.only;
  const auto key = [&](u32 i) {
    const float value = fmaxf(__ldg(confidence + i), minus_infinity());
    return falling(__float_as_uint(__ldg(only + i) | all ? value : minus_infinity()));
  };
  u32 row = threadIdx.x;
  for (; row + 3 * RADIX_THREADS < a.rows; row += 4 * RADIX_THREADS) {
    const u32 keys[4] = {key(0), key(RADIX_THREADS), key(2 * RADIX_THREADS),
                         key(3 * RADIX_THREADS)};
#pragma unroll
    for (const u32 each : keys) visit(each);
    confidence += 4 * RADIX_THREADS, only += 4 * RADIX_THREADS;
  }
  for (u32 i = 0; row + i < a.rows; i += RADIX_THREADS) visit(key(i));
}

DEVICE u32 power_of_two_from(u32 count) { return 1u << (32 - __clz(max(count, 1) - 1)); }

// Sorting all rows takes rows * log^2(rows) steps, though a bracket wants a fiftieth of them.
// This variant closes in on the last wanted key, 11 bits at a time: a histogram of the keys that
// match so far shows which bin holds it. Once the keys down to that bin fit in shared memory, they
// alone are sorted there. They arrive in any order, and the sort makes the result the same.
//
// Dynamic shared memory has the histogram, and then room for `count`, up to a power of two.
KERNEL(RADIX_THREADS) top_scores_radix(TopArgs a) {
  __shared__ Cut cut;
  __shared__ u32 kept;
  uint2* bins = shared_at<uint2>(0);  // two for each thread
  float* keys = shared_at<float>(RadixShared{}.keys);
  bins[threadIdx.x] = {};
  if (threadIdx.x == 0) kept = 0;
  __syncthreads();

  // The keys below `last` are kept. If they are too few, the rest of the wanted ones equal it.
  u32 last = falling(__float_as_uint(minus_infinity()));
  Cut so_far = {0, a.count, 0};
  for (u32 known = 0; known < 32 && a.count < a.rows; known += RADIX_BITS) {
    const u32 shift = max(32 - int(known + RADIX_BITS), 0), span = ~0u >> known;
    each_key(a, [&](u32 key) {
      if (key - so_far.prefix <= span) atomicAdd(&bins->x + ((key - so_far.prefix) >> shift), 1);
    });
    __syncthreads();
    const uint2 own = bins[threadIdx.x];
    bins[threadIdx.x] = {};
    const u32 before = sum_before(own.x + own.y), middle = before + own.x, end = middle + own.y;
    const u32 wanted = so_far.wanted, start = so_far.prefix + (2 * threadIdx.x << shift);
    if (before < wanted && wanted <= middle) cut = {start, wanted - before, middle - wanted};
    if (middle < wanted && wanted <= end)
      cut = {start + (1 << shift), wanted - middle, end - wanted};
    __syncthreads();
    so_far = cut;
    const bool bin_fits = a.count + so_far.spare <= power_of_two_from(a.count);
    last = so_far.prefix + (bin_fits << shift);
    if (bin_fits) break;
  }

  each_key(a, [&](u32 key) {
    // Adding 0 turns -0 into 0. The sort takes them as equal, so their order would be the
    // arrival's.
    if (key < last) keys[atomicAdd(&kept, 1)] = __uint_as_float(falling(key)) + 0.0f;
  });
  __syncthreads();
  const u32 padded = power_of_two_from(kept);
  for (u32 i = kept + threadIdx.x; i < padded; i += RADIX_THREADS) keys[i] = minus_infinity();
  sort_falling(keys, padded);
  for (u32 i = threadIdx.x; i < a.count; i += RADIX_THREADS) {
    a.thresholds[u64(blockIdx.x) * a.count + i] =
        i < kept ? keys[i] : __uint_as_float(falling(last));
  }
}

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
template <bool HALVES = false>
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
      const bool wrong = a.wrong[i < j ? one : other];
      const auto mark = [&](u32 at, int change) {
        if constexpr (HALVES) {
          atomicAdd(reinterpret_cast<int*>(steps + at), change);
          if (wrong) atomicAdd(reinterpret_cast<int*>(steps + at) + 1, change);
        } else {
          atomicAdd(steps + at, change * (1 + (u64(wrong) << 32)));
        }
      };
      mark(min(i, j), 1);
      if (max(i, j) < a.count) mark(max(i, j), -1);
    }
    __syncthreads();
    u64 in_run = 0;
    for (u32 i = begin; i < end; ++i) {
      // A negative low half has not borrowed from the high one yet.
      if (HALVES) steps[i] -= (steps[i] & 0x80000000u) << 1;
      in_run += steps[i];
    }
    const u64 before = sum_before(in_run);
    pick_bests(a, p, steps, {begin, end}, before);
  }
}

// The difference array is in global memory, so any number of thresholds fits.
KERNEL(SWEEP_THREADS) threshold_sweep_global(SweepArgs a) {
  sweep_pairs(a, a.scratch + u64(blockIdx.x) * a.count);
}

// The difference array is in shared memory, at 8 bytes for each threshold.
KERNEL(SWEEP_THREADS) threshold_sweep_shared(SweepArgs a) { sweep_pairs(a, shared_at<u64>(0)); }

// Shared memory has no 64-bit atomic add, so the variant above spins on a compare-and-swap, and
// most rows mark index 0. This one marks the two halves apart, with the native 32-bit add.
KERNEL(SWEEP_THREADS) threshold_sweep_halves(SweepArgs a) {
  sweep_pairs<true>(a, shared_at<u64>(0));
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
