// The linear sweep with register tiles, for inputs that are floats (linear_sweep_packed.cuh).
//
// A batch of wide floats does not fit in shared memory, so `staged` cannot take it, and `plain`
// makes two loads for each FMA. Here a thread has the weights of 4 columns in 4 slots, so that one
// 128-bit load serves 16 FMAs. The backward pass reads the chunk again, from the cache.
//
// A half warp takes 4 rows at a time, and its 16 lanes must add up 16 sums. Each lane numbers the
// slots and the rows in its own order, by XOR with its lane number. The sum that it keeps and the
// one that it hands over then have the same register in every lane: 15 shuffles, and no select.
#include "linear_sweep_packed.cuh"

struct TiledGemms {
  static constexpr u32 SLOTS = 4, RUN = 4, WEIGHTS = SLOTS * RUN, TILE_BYTES = 0;
  static constexpr u32 GROUP = 8;  // the rows that a warp takes at a time

  // A copy for each order of the slots. The padding spreads the copies over the banks.
  struct Grads {
    float4 of[SLOTS][CHUNK + 2];
  };

  DEVICE static u32 slot(u32 thread, u32 i) { return i / RUN ^ thread % 4; }
  DEVICE static u32 first_column(u32 thread) {
    return thread / WARP * WARP_COLUMNS + thread % 16 * RUN;
  }
  DEVICE static u32 offset(u32 i) { return i % RUN; }
  DEVICE static bool owns_weights() { return threadIdx.x % WARP < 16; }

  const SweepArgs& a;
  Grads* grads;
  const u8* source;  // this lane's columns of row 0; past a row's end, the first four
  float scale;       // 0 past a row's end
  uint2 rows = {}, next_rows = {};

  DEVICE TiledGemms(const SweepArgs& a, const PackedShared& layout) : a(a) {
    const bool inside = first_column(threadIdx.x) < a.inputs.pitch;
    grads = &dynamic_shared<Grads>(layout.bytes);
    source = reinterpret_cast<const u8*>(a.inputs.words + (inside ? first_column(threadIdx.x) : 0));
    scale = inside ? a.scale : 0.0f;
  }

  DEVICE void fetch(uint2 numbers) { next_rows = numbers; }
  DEVICE void drain() {}

  // This lane's row number i, of the group that starts at `first`.
  DEVICE static u32 row_of(u32 first, u32 i) { return first + (threadIdx.x % WARP / 4 ^ i); }

  // Loads two groups, 32 rows apart, so that eight loads are under way at once.
  DEVICE void load(u32 first, float4 (&x)[2][4]) const {
#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
      const u32 row = __shfl_sync(ALL_LANES, i < 4 ? rows.x : rows.y, row_of(first, i % 4));
      x[i / 4][i % 4] =
          __ldg(reinterpret_cast<const float4*>(row_address(source, row, 4 * a.inputs.pitch)));
    }
  }

  // Of four values in each lane's own order, the sum of the first over four lanes `apart` apart.
  DEVICE static float exchange(const float (&v)[4], u32 apart) {
    const float first = v[0] + __shfl_xor_sync(ALL_LANES, v[1], apart);
    const float second = v[2] + __shfl_xor_sync(ALL_LANES, v[3], apart);
    return first + __shfl_xor_sync(ALL_LANES, second, 2 * apart);
  }

  // The logit of this lane's first slot and first row.
  DEVICE float logit(const float (&w)[WEIGHTS], const float4 (&x)[4]) const {
    float by_row[4];
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      float by_slot[SLOTS];
#pragma unroll
      for (u32 s = 0; s < SLOTS; ++s) {
        const float* own = w + s * RUN;
        by_slot[s] =
            fmaf(own[3], x[i].w, fmaf(own[2], x[i].z, fmaf(own[1], x[i].y, own[0] * x[i].x)));
      }
      by_row[i] = exchange(by_slot, 1);
    }
    return exchange(by_row, 4) * a.scale;
  }

  DEVICE void forward(const float (&w)[WEIGHTS], float* parts, u32 count) {
    rows = next_rows;
#pragma unroll 1
    for (u32 first = 0; first < min(count, WARP); first += GROUP) {
      float4 x[2][4];
      load(first, x);
      float* to = parts + line_of(slot(threadIdx.x, 0)) + 2 * row_of(first, 0);
      *reinterpret_cast<float2*>(to) = {logit(w, x[0]), logit(w, x[1])};
    }
  }

  DEVICE void store_grads(u32 slot, float2 dz) {
#pragma unroll
    for (u32 order = 0; order < SLOTS; ++order) {
      float* to = &grads->of[order][threadIdx.x % WARP].x + (slot ^ order);
      to[0] = dz.x;
      to[4 * WARP] = dz.y;
    }
  }

  // An empty slot reads whatever is there. Its sums go nowhere.
  DEVICE void backward(float (&sums)[WEIGHTS], u32 count) const {
#pragma unroll 1
    for (u32 first = 0; first < min(count, WARP); first += GROUP) {
      float4 x[2][4];
      load(first, x);
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        const float4 in = x[i / 4][i % 4];
        const float4 four = grads->of[threadIdx.x % 4][row_of(first, i % 4) + i / 4 * WARP];
        const float dz[SLOTS] = {four.x, four.y, four.z, four.w},
                    columns[RUN] = {in.x, in.y, in.z, in.w};
#pragma unroll
        for (u32 k = 0; k < WEIGHTS; ++k) sums[k] = fmaf(dz[k / RUN], columns[k % RUN], sums[k]);
      }
    }
  }

  // The two half warps have taken different rows. Both go on with the same weights.
  DEVICE void finish(float (&sums)[WEIGHTS]) const {
#pragma unroll
    for (float& sum : sums) sum = (sum + __shfl_xor_sync(ALL_LANES, sum, 16)) * scale;
  }
};

KERNEL(THREADS) linear_sweep_tiled(SweepArgs a) {
  if (a.models->optimizer.first) {
    PackedSweep<TiledGemms, true>(a).train();
  } else {
    PackedSweep<TiledGemms, false>(a).train();
  }
}
