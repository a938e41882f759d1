// The linear sweep on integer tensor cores, for inputs that are bytes (linear_sweep_packed.cuh).
//
// The `staged` variant spends most of its instructions on turning bytes into floats. Here they stay
// bytes, and the floats become integers: 64 weights of one head, or a chunk's 64 gradients, are
// rounded to 31 bits under the power of two above their largest. Each is then four signed bytes,
// its limbs. `mma` multiplies bytes by limbs with no rounding at all, so a term is off by at most
// 2^-31 of the largest, where an f32 sum is off by 2^-24 of itself. A NaN or an infinity makes
// the scale NaN, and so spoils its own head and no other.
//
// Both products are 16 x 64 by 64 x 8, and column 2 t + i of the second matrix is a limb of slot t.
// One product takes limbs 0 and 1, and another limbs 2 and 3. So lane (g, t) of mma.cuh ends with
// all four limbs of slot t, and needs no shuffle to put them together.
//
// A warp has its own tile of the chunk, of 64 rows by 64 bytes. It takes the tile into registers
// both ways round before the loss, so the next chunk can be on its way into the same memory.
#if __CUDA_ARCH__ >= 800
#include "linear_sweep_packed.cuh"
#include "mma.cuh"

// The larger, or NaN if either is.
DEVICE float max_nan(float x, float y) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(x), "f"(y));
  return larger;
}

// Fixed point for values of up to a given size.
struct FixedPoint {
  float up, down;

  DEVICE FixedPoint(float largest) {
    const u32 exponent = max(__float_as_uint(largest) & 0x7f800000u, 31u << 23);
    up = __uint_as_float((283u << 23) - exponent);
    down = fmaf(largest, 0.0f, __uint_as_float(exponent - (29u << 23)));
  }

  // Adding 128 to each low byte, and then flipping its top bit, makes it a signed digit.
  DEVICE u32 limbs(float value) const {
    return (u32(__float2int_rn(value * up)) + 0x808080u) ^ 0x808080u;
  }
};

// One sum, from those of its four limbs. Each is under 2^21, so a pair fits in an int.
DEVICE float joined(int limb0, int limb1, int limb2, int limb3) {
  const auto pair = [](int low, int high) {
    int both;
    asm("mad.lo.s32 %0, %1, 256, %2;" : "=r"(both) : "r"(high), "r"(low));
    return float(both);
  };
  return fmaf(pair(limb2, limb3), 65536.0f, pair(limb0, limb1));
}

// Rows g and g + 8 of a matrix of bytes times slot t's values, whose low and high limbs are in `b`.
DEVICE float2 product(const uint4 (&bytes)[2], const uint4 (&b)[2]) {
  const int4 low = mma_u8_s8(bytes, b[0]), high = mma_u8_s8(bytes, b[1]);
  return {joined(low.x, low.y, high.x, high.y), joined(low.z, low.w, high.z, high.w)};
}

template <u32 QUADS>
struct IntegerGemms {
  static constexpr u32 SLOTS = 4 * QUADS, RUN = 8, WEIGHTS = RUN * QUADS;
  static constexpr u32 TILE_BYTES = CHUNK * WARP_COLUMNS, EIGHT_ROWS = 8 * WARP_COLUMNS;

  struct Grads {
    uint4 limbs[QUADS][2][WARP];  // [low or high][lane], as `mma_u8_s8` takes them
    float down[SLOTS];
  };

  // A thread has columns 2g and 2g + 1 of every 16, which is what the backward product gives it.
  DEVICE static u32 slot(u32 thread, u32 i) { return i / RUN * 4 + thread % 4; }
  DEVICE static u32 first_column(u32 thread) {
    return thread / WARP * WARP_COLUMNS + thread % WARP / 4 * 2;
  }
  DEVICE static u32 offset(u32 i) { return i % RUN / 2 * 16 + i % 2; }
  DEVICE static bool owns_weights() { return true; }

  const SweepArgs& a;
  Grads* grads;
  const u8* source;         // this lane's 16 bytes of row 0
  u32 source_bytes;         // 0 past the end of a row
  u32 to_fill, to_read;     // this lane's first address in the tile, for each use
  uint4 weights[QUADS][2];  // [low or high limbs]
  float weights_down[QUADS];
  uint4 transposed[4][2];  // [16 columns][32 rows]

  DEVICE IntegerGemms(const SweepArgs& a, const PackedShared& layout) : a(a) {
    const u8* const shared = shared_at<u8>(layout.tiles);
    const u32 warp = threadIdx.x / WARP, start = warp * WARP_COLUMNS + threadIdx.x % 4 * 16;
    const u32 lane = threadIdx.x % WARP;
    to_fill = address(shared, lane / 4, lane % 4);
    to_read = address(shared, lane % 16, lane / 16);
    grads = &dynamic_shared<Grads>(layout.bytes);
    source_bytes = start < 4 * a.inputs.pitch ? 16 : 0;
    source = reinterpret_cast<const u8*>(a.inputs.words) + (source_bytes ? start : 0);
  }

  // Sixteen bytes of a row of this warp's tile. The swizzle puts the same 16 of eight rows in
  // different banks. A tile starts on 64 bytes, so XOR moves an address along its row.
  DEVICE static u32 address(const u8* tiles, u32 row, u32 sixteen) {
    const u32 tile = shared_address(tiles) + threadIdx.x / WARP * TILE_BYTES;
    return opaque(tile + row * WARP_COLUMNS + (sixteen ^ row / 2 % 4) * 16);
  }

  // Row 8 I + g of the tile is row 4 g + I / 2 + 32 (I % 2) of the chunk. A lane's eight logits
  // then lie side by side in a line of parts.
  template <u32 I = 0>
  DEVICE void fetch(uint2 rows) {
    const u32 row = __shfl_sync(ALL_LANES, I % 2 ? rows.y : rows.x, I / 2, 4);
    const u8* from = row_address(source, row, 4 * a.inputs.pitch);
    cp_async<I * EIGHT_ROWS>(to_fill, from, source_bytes);
    if constexpr (I < 7) fetch<I + 1>(rows);
  }

  DEVICE void drain() { cp_async_wait_all(); }

  // A lane has two columns of one slot, and the forward product wants four columns of one limb.
  // With a limb's two columns as a 16-bit element, that is a transposition.
  DEVICE void round_weights(const float (&w)[WEIGHTS]) {
#pragma unroll
    for (u32 q = 0; q < QUADS; ++q) {
      float largest = fabsf(w[q * RUN]);
#pragma unroll
      for (u32 i = 1; i < RUN; ++i) largest = max_nan(largest, fabsf(w[q * RUN + i]));
#pragma unroll
      for (u32 distance = 4; distance < WARP; distance *= 2) {
        largest = max_nan(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
      }
      const FixedPoint fixed(largest);
      weights_down[q] = fixed.down * a.scale;
      u32 low[4], high[4];
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        const u32 even = fixed.limbs(w[q * RUN + 2 * i]), odd = fixed.limbs(w[q * RUN + 2 * i + 1]);
        low[i] = movmatrix(__byte_perm(even, odd, 0x5140));
        high[i] = movmatrix(__byte_perm(even, odd, 0x7362));
      }
      weights[q][0] = {low[0], low[1], low[2], low[3]};
      weights[q][1] = {high[0], high[1], high[2], high[3]};
    }
  }

  // The logits of rows 32 HALF to 32 HALF + 31 of the tile.
  template <u32 HALF>
  DEVICE void logits(float* parts) const {
    constexpr u32 FIRST = 4 * HALF * EIGHT_ROWS, SECOND = FIRST + 2 * EIGHT_ROWS;
    const u32 lane = threadIdx.x % WARP;
    const u32 left = to_read, right = to_read ^ 32;
    const uint4 upper[2] = {ldmatrix<FIRST>(left), ldmatrix<FIRST>(right)};
    const uint4 lower[2] = {ldmatrix<SECOND>(left), ldmatrix<SECOND>(right)};
#pragma unroll
    for (u32 q = 0; q < QUADS; ++q) {
      const float2 z = product(upper, weights[q]), more = product(lower, weights[q]);
      store4(parts + line_of(slot(threadIdx.x, q * RUN)) + lane / 4 * 8 + 4 * HALF,
             scaled({z.x, z.y, more.x, more.y}, weights_down[q]));
    }
  }

  // `ldmatrix` transposes pairs of bytes, so a register arrives with two rows of two columns.
  template <u32 HALF>
  DEVICE void transpose() {
    constexpr u32 FIRST = 4 * HALF * EIGHT_ROWS, SECOND = FIRST + 2 * EIGHT_ROWS;
    const auto sorted = [](u32 p, u32 q, u32 r, u32 s) {
      return uint4{__byte_perm(p, q, 0x6420), __byte_perm(p, q, 0x7531), __byte_perm(r, s, 0x6420),
                   __byte_perm(r, s, 0x7531)};
    };
#pragma unroll
    for (u32 i = 0; i < 4; i += 2) {
      const uint4 upper = ldmatrix<FIRST, true>(to_read ^ 16 * i),
                  lower = ldmatrix<SECOND, true>(to_read ^ 16 * i);
      transposed[i][HALF] = sorted(upper.x, upper.y, lower.x, lower.y);
      transposed[i + 1][HALF] = sorted(upper.z, upper.w, lower.z, lower.w);
    }
  }

  // Rounding the weights for each chunk is cheaper than the registers that would keep them.
  DEVICE void forward(const float (&w)[WEIGHTS], float* parts, u32) {
    round_weights(w);
    cp_async_wait_all();
    __syncwarp();
    logits<0>(parts);
    logits<1>(parts);
    transpose<0>();
    transpose<1>();
    __syncwarp();
  }

  // Follows the chunk's rows l and l + 32 through `fetch` and `transpose`, to their places along k.
  DEVICE void store_grads(u32 slot, float2 dz) {
    const u32 lane = threadIdx.x % WARP, place = lane / 8 * 16 + lane % 4 * 4 + lane / 4 % 2;
    const u32 bits = max(__float_as_uint(dz.x) & ~0u >> 1, __float_as_uint(dz.y) & ~0u >> 1);
    const FixedPoint fixed(__uint_as_float(__reduce_max_sync(ALL_LANES, bits)));
    const u32 first = fixed.limbs(dz.x), second = fixed.limbs(dz.y);
    u8* to = reinterpret_cast<u8*>(&grads->limbs[slot / 4][0][slot % 4 * 8]) + place;
#pragma unroll
    for (u32 limb = 0; limb < 4; ++limb) {
      to[limb / 2 * sizeof(uint4[WARP]) + limb % 2 * CHUNK] = first >> 8 * limb;
      to[limb / 2 * sizeof(uint4[WARP]) + limb % 2 * CHUNK + 2] = second >> 8 * limb;
    }
    if (lane == 0) grads->down[slot] = fixed.down * a.scale;
  }

  // An empty slot reads whatever is there. Its sums go nowhere.
  DEVICE void backward(float (&sums)[WEIGHTS], u32) const {
#pragma unroll
    for (u32 q = 0; q < QUADS; ++q) {
      const u32 lane = threadIdx.x % WARP;
      const uint4 dz[2] = {grads->limbs[q][0][lane], grads->limbs[q][1][lane]};
      const float down = grads->down[slot(threadIdx.x, q * RUN)];
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        const float2 sum = product(transposed[i], dz);
        sums[q * RUN + 2 * i] = fmaf(sum.x, down, sums[q * RUN + 2 * i]);
        sums[q * RUN + 2 * i + 1] = fmaf(sum.y, down, sums[q * RUN + 2 * i + 1]);
      }
    }
  }

  DEVICE void finish(float (&)[WEIGHTS]) const {}
};

template <u32 QUADS>
DEVICE void integer_sweep(const SweepArgs& a) {
  if (a.models->optimizer.first) {
    PackedSweep<IntegerGemms<QUADS>, true>(a).train();
  } else {
    PackedSweep<IntegerGemms<QUADS>, false>(a).train();
  }
}

// Eight slots halve the traffic from L2, which limits a sweep that fills every multiprocessor.
KERNEL(THREADS) linear_sweep_integer_4(SweepArgs a) { integer_sweep<1>(a); }
KERNEL(THREADS) linear_sweep_integer_8(SweepArgs a) { integer_sweep<2>(a); }
#endif
