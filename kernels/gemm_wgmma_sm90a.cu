// The top of the GEMM's ladder, on Hopper. gemm.cuh has the formulas, and docs/matmul.md walks up
// to here. A pass is two launches: gemm_pack_*, which gemm_packed.cuh describes, and gemm_wgmma_*.
//
// A block stays on its multiprocessor, and takes one tile of C after another. One thread produces:
// it keeps a ring of stages filled by bulk copies. Each other warpgroup consumes: it multiplies 64
// rows of the tile. A stage has two mbarriers, which say that it is full and that it is empty
// again. In a cluster of two the tiles lie one above the other, and each block fetches half of B
// for both.
#include "gemm_packed.cuh"

// A place in the ring of stages, and the parity of the lap.
template <u32 STAGES>
struct Turn {
  u32 stage = 0, parity = 0;

  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// src/ops/gemm/packed.rs has the same tiles.
template <class Layout, u32 CONSUMERS, u32 BN, u32 STAGES>
struct Product {
  using P = typename Layout::Precision;
  static constexpr u32 BM = 64 * CONSUMERS, COUNT = BN / 8, PLANES = Layout::PLANES,
                       LINE = Layout::LINE;
  static constexpr u32 A_BYTES = BM * PLANES * LINE, B_BYTES = BN * PLANES * LINE,
                       STAGE = A_BYTES + B_BYTES;
  // The swizzle goes by the address, so the stages start on a multiple of this.
  static constexpr u32 ALIGNMENT = 1024;
  // Tiles go down bands of so many rows, so that the blocks at work share their operands in L2.
  static constexpr u32 BAND = 16;
  // A block starts with all that a multiprocessor has, or with half if it has one consumer.
  static constexpr u32 PRODUCER_REGISTERS = 40, CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : 216;

  struct Barriers {
    Mbarrier full[STAGES], empty[STAGES];
  };
  struct Tile {
    u32 product, m0, n0;
  };

  const WgmmaArgs& a;
  Barriers& barriers = block_shared<Barriers>();
  const u32 ring =
      round_up(shared_address(dynamic_shared<u8[STAGES * STAGE + ALIGNMENT]>()), ALIGNMENT);
  const u32 down = a.left.lines / BM, across = a.right.lines / BN,
            tiles = a.products * down * across;

  DEVICE Tile tile(u32 number) const {
    const u32 product = number / (down * across), within = number - product * down * across;
    const u32 top = within / (BAND * across) * BAND, height = min(BAND, down - top);
    const u32 in_band = within - top * across, column = in_band / height;
    return {product, (top + in_band - column * height) * BM, column * BN};
  }

  DEVICE void produce() const {
    const bool is_paired = cluster_blocks() > 1;
    const u32 half = cluster_rank() * (B_BYTES / 2);
    Turn<STAGES> turn;
    for (u32 number = blockIdx.x; number < tiles; number += gridDim.x) {
      const Tile at = tile(number);
      const u8* left = Layout::at(a, a.left, at.product, 0, at.m0);
      const u8* right = Layout::at(a, a.right, at.product, 0, at.n0) + half;
#pragma unroll 1
      for (u32 step = 0; step < a.steps.value; ++step, turn.advance()) {
        Mbarrier& full = barriers.full[turn.stage];
        const u32 to = ring + turn.stage * STAGE;
        barriers.empty[turn.stage].template wait<false>(turn.parity ^ 1);
        full.expect(STAGE);
        bulk_copy(to, left, A_BYTES, full);
        if (is_paired) {
          bulk_copy_to_both(to + A_BYTES + half, right, B_BYTES / 2, full);
        } else {
          bulk_copy(to + A_BYTES, right, B_BYTES, full);
        }
        left += u64(a.left.lines) * (PLANES * LINE), right += u64(a.right.lines) * (PLANES * LINE);
      }
    }
    // The block must stay until the other's consumers have made their last arrivals here.
#pragma unroll 1
    for (u32 i = 0; i < STAGES; ++i, turn.advance()) {
      barriers.empty[turn.stage].template wait<false>(turn.parity ^ 1);
    }
  }

  // Waits for a stage, and starts its MMAs: one for each 32 bytes of k and each pair of planes that
  // matters, the smallest products first.
  template <bool ADDS>
  DEVICE void multiply(Turn<STAGES> turn, u64 first_left, u64 first_right,
                       float4 (&sums)[COUNT]) const {
    using Mma = WarpgroupMma<P, COUNT>;
    barriers.full[turn.stage].template wait<false>(turn.parity);
    const u64 left = first_left + turn.stage * (STAGE / 16),
              right = first_right + turn.stage * (STAGE / 16);
    wgmma_fence();
#pragma unroll
    for (int order = PLANES - 1; order >= 0; --order) {
#pragma unroll
      for (int plane = 0; plane <= order; ++plane) {
#pragma unroll
        for (u32 k = 0; k < LINE; k += 32) {
          const u64 from_a = left + (plane * 8 * LINE + k) / 16,
                    from_b = right + ((order - plane) * 8 * LINE + k) / 16;
          const bool is_first = order == PLANES - 1 && plane == 0 && k == 0;
          is_first ? Mma::template start<ADDS>(sums, from_a, from_b)
                   : Mma::template start<true>(sums, from_a, from_b);
        }
      }
    }
    wgmma_commit();
  }

  // A lane has sums in rows m and m + 8, which are its two halves. In each they come in fours, 16
  // columns apart.
  DEVICE static float4 four_of(const float4 (&sums)[COUNT], u32 half, u32 i, bool is_gradient) {
    const float4 low = sums[2 * i], high = sums[2 * i + 1];
    return scaled(
        half ? float4{low.z, low.w, high.z, high.w} : float4{low.x, low.y, high.x, high.y},
        is_gradient ? 1.0f / P::GRADIENT_SCALE : 1.0f);
  }

  template <class Pass>
  DEVICE void write(u32 product, u32 m, u32 n, const float4 (&sums)[COUNT]) const {
    const Pass pass{a, product};
    if (m >= pass.size_m()) return;
    const bool has_both = m + 8 < pass.size_m();
    const u32 lower = has_both ? m + 8 : m;
    const float offsets[] = {pass.offset(m), pass.offset(lower)};
    float* const rows[] = {pass.at_c(m, 0, 0), pass.at_c(lower, 0, 0)};
#pragma unroll
    for (u32 i = 0; i < COUNT / 2; ++i) {
      const u32 column = n + 16 * i;
      if (column >= pass.size_n()) break;
      const u32 step = pass.c_step(column);
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        if (half && !has_both) break;
        const float offset = offsets[half];
        float4 four = four_of(sums, half, i, Pass::DY_IN_B);
        if (!Pass::DY_IN_B) four = plus(four, {offset, offset, offset, offset});
        store4(rows[half] + step, pass.epilogue(m + 8 * half, column, four));
      }
    }
  }

  // A filter's weights start at any address, and the column after them is its bias.
  DEVICE void write_weights(u32 product, u32 m, u32 n, const float4 (&sums)[COUNT]) const {
    const PaddedWeightGradient pass{a, product / a.slices};
    const int left = a.taps - n;
#pragma unroll
    for (u32 half = 0; half < 2; ++half, m += 8) {
      if (m >= pass.size_m()) return;
      float* row = pass.at_c(m, 0, product % a.slices) + n;
      if (u64(row) % 16 == 0 && left > 16 * int(COUNT / 2)) {
#pragma unroll
        for (u32 i = 0; i < COUNT / 2; ++i) store4(row + 16 * i, four_of(sums, half, i, true));
        continue;
      }
      float* bias = pass.at_c(m, a.taps, product % a.slices);
#pragma unroll
      for (int i = 0; i < 2 * COUNT; ++i) {
        const float4 four = four_of(sums, half, i / 4, true);
        const int column = i / 4 * 16 + i % 4;
        if (column < left) row[column] = (&four.x)[i % 4];
        if (column == left && a.biased) *bias = (&four.x)[i % 4];
      }
    }
  }

  DEVICE void consume(u32 group) const {
    const u32 thread = threadIdx.x % WARPGROUP;
    const u64 left = descriptor<LINE, 8 * PLANES * LINE>(ring + group * (A_BYTES / CONSUMERS));
    const u64 right = descriptor<LINE, 8 * PLANES * LINE>(ring + A_BYTES);
    const bool releases = thread < cluster_blocks();
    const auto release = [&](u32 stage) {
      if (releases) barriers.empty[stage].arrive_in(thread);
    };
    // The second consumer lets the first end its tile two steps sooner. Each then has the tensor
    // cores while the other writes. With fewer steps than stages, the first could arrive twice.
    const u32 steps = a.steps.value;
    const bool staggers = CONSUMERS == 2 && steps >= STAGES;
    const u32 pause = staggers && group == 1 ? steps - 2 : steps;
    const auto give_way = [&](u32 step) {
      if (CONSUMERS == 2 && step == pause) barrier_sync<1>(2 * WARPGROUP);
    };
    const auto make_way = [&] {
      if (staggers && group == 0) barrier_arrive<1>(2 * WARPGROUP);
    };

    Turn<STAGES> turn;
    for (u32 number = blockIdx.x; number < tiles; number += gridDim.x) {
      float4 sums[COUNT];
      if constexpr (PLANES == 1) {
        multiply<false>(turn, left, right, sums);
#pragma unroll 1
        for (u32 step = 1; step < steps; ++step) {
          const u32 last = turn.stage;
          turn.advance();
          give_way(step);
          multiply<true>(turn, left, right, sums);
          wgmma_wait<1>();
          release(last);
        }
        make_way();
        wgmma_wait_for(sums);
        release(turn.stage);
        turn.advance();
      } else {
        // The tensor cores truncate their sums, which over a long k would lose f32's last bits. So
        // they add up only a step, and the other warpgroup has them while this one adds that on.
#pragma unroll
        for (float4& sum : sums) sum = {};
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, turn.advance()) {
          float4 part[COUNT];
          give_way(step);
          multiply<false>(turn, left, right, part);
          wgmma_wait_for(part);
          release(turn.stage);
#pragma unroll
          for (u32 i = 0; i < COUNT; ++i) sums[i] = plus(sums[i], part[i]);
        }
        make_way();
      }
      const Tile at = tile(number);
      const u32 m = at.m0 + 64 * group + thread / WARP * 16 + thread % WARP / 4,
                n = at.n0 + thread % 4 * 4;
      with_pass(a, [&](auto* pass) {
        using Pass = std::remove_pointer_t<decltype(pass)>;
        if constexpr (!Pass::ROWS_IN_K) write<Pass>(at.product, m, n, sums);
      });
      if (a.pass == WEIGHT_GRADIENT) write_weights(at.product, m, n, sums);
    }
  }

  DEVICE void run() const {
    if (threadIdx.x < STAGES) {
      barriers.full[threadIdx.x].init();
      barriers.empty[threadIdx.x].init(CONSUMERS * cluster_blocks());
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_arrive();
    cluster_wait();
    follow_previous_launch();
    // From the shuffle the compiler knows that a warp agrees, and keeps descriptors uniform.
    const u32 group = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0);
    if (group == CONSUMERS) {
      lower_registers<PRODUCER_REGISTERS>();
      if (threadIdx.x % WARPGROUP == 0) produce();
    } else {
      raise_registers<CONSUMER_REGISTERS>();
      consume(group);
    }
  }
};

// A large tile reads the least for its MMAs. Small ones fill the card sooner, and two blocks of
// them share a multiprocessor, so that one multiplies while the other writes.
template <class P>
using Large = Product<Packing<P>, 2, 256, 4>;
template <class P>
using Small = Product<Packing<P>, 1, 128, 4>;

KERNEL(256) gemm_pack_bf16(WgmmaArgs a) { pack<Packing<Bf16>>(a); }
KERNEL(384, 1) gemm_wgmma_bf16(WgmmaArgs a) { Large<Bf16>{a}.run(); }
KERNEL(256, 2) gemm_wgmma_small_bf16(WgmmaArgs a) { Small<Bf16>{a}.run(); }

KERNEL(256) gemm_pack_f16(WgmmaArgs a) { pack<Packing<F16>>(a); }
KERNEL(384, 1) gemm_wgmma_f16(WgmmaArgs a) { Large<F16>{a}.run(); }
KERNEL(256, 2) gemm_wgmma_small_f16(WgmmaArgs a) { Small<F16>{a}.run(); }

KERNEL(256) gemm_pack_tf32(WgmmaArgs a) { pack<Packing<Tf32>>(a); }
KERNEL(384, 1) gemm_wgmma_tf32(WgmmaArgs a) { Large<Tf32>{a}.run(); }
KERNEL(256, 2) gemm_wgmma_small_tf32(WgmmaArgs a) { Small<Tf32>{a}.run(); }

KERNEL(256) gemm_pack_f32(WgmmaArgs a) { pack<SplitF32>(a); }
KERNEL(384, 1) gemm_wgmma_f32(WgmmaArgs a) { Product<SplitF32, 2, 128, 4>{a}.run(); }
KERNEL(256, 2) gemm_wgmma_small_f32(WgmmaArgs a) { Product<SplitF32, 1, 128, 3>{a}.run(); }
