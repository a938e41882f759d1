// The GEMM from sm_80 on: cp.async stages, swizzled shared memory, ldmatrix and mma.sync.
// gemm.cuh has the formulas and the addressing, and docs/matmul.md walks up to here. A pass is two
// launches:
//
//   gemm_round_*     copies both operands at the tensor cores' precision, since cp.async cannot
//                    round. Activations keep their layout, so a convolution still finds its taps
//                    as it loads. Weights become [m][k], in lines of whole chunks.
//   *_pipelined_*    Four warps compute 128 x 128 of C, each 64 x 64. While they multiply one stage
//                    of shared memory, three more are on their way.
//
// A chunk is the 16 bytes that cp.async moves, and that are a row of ldmatrix. A stage has 64 bytes
// of k. Chunks trade places by an XOR, so that any eight which are accessed together lie in
// different banks.
#include "args/gemm_pipelined.cuh"
#include "gemm_padded.cuh"
#include "mma.cuh"
#include "tensor.cuh"

#if __CUDA_ARCH__ >= 800
// The table in src/ops/gemm/cuda.rs has the same sizes.
constexpr u32 BLOCK = 128, THREADS = 128, STAGES = 4;
constexpr u32 LINE = 64, OPERAND = BLOCK * LINE, STAGE = 2 * OPERAND;  // in bytes

// A tile's first half has rows 0, 1, 4, 5, ... and its second 2, 3, 6, 7, ... A lane's
// sums of two neighbouring MMAs are then four rows in a row, which it stores at once.
template <class P>
DEVICE uint4 rounded_chunk(const Source& s, u64 chunk) {
  constexpr u32 COUNT = 16 / sizeof(typename P::Stored);
  float values[COUNT];
  if (s.line_chunks) {
    const u32 line = u32(chunk) / s.line_chunks, first = u32(chunk) % s.line_chunks * COUNT;
    const float* from = s.from + u64(line / s.lines) * s.model_stride + line % s.lines * s.m_stride;
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) {
      const u32 k = first + i, high = s.area.quotient(k);
      values[i] = k < s.length ? from[high * s.k_stride + (k - high * s.area.value)] : 0.0f;
    }
  } else {
    const float scale = s.is_gradient ? P::GRADIENT_SCALE : 1.0f;
    const u32 first = chunk % (TILE / COUNT) * COUNT;
    const float* from = s.from + chunk / (TILE / COUNT) * TILE + first % 8 * 2 + first / 8 * 2;
#pragma unroll
    for (u32 i = 0; i < COUNT; i += 2) {
      const float2 two = *reinterpret_cast<const float2*>(from + 2 * i);
      values[i] = two.x * scale, values[i + 1] = two.y * scale;
    }
  }
  return rounded<P>(values);
}

template <class P>
DEVICE void round_operands(const RoundArgs& a) {
  const u64 chunk = thread_in_grid_of_256();
  if (chunk == 0) {
    const float ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    a.copies[0] = rounded<P>(ones);
  }
  if (chunk < a.a.chunks) {
    a.copies[1 + chunk] = rounded_chunk<P>(a.a, chunk);
  } else if (chunk - a.a.chunks < a.b.chunks) {
    a.copies[1 + chunk] = rounded_chunk<P>(a.b, chunk - a.a.chunks);
  }
}

template <class P, class Pass, class Args>
struct Pipelined {
  static constexpr u32 BYTES = sizeof(typename P::Stored), CHUNK = 16 / BYTES, BK = LINE / BYTES;
  // Where the batch's rows run along n, B lies in panels of [k][TILE], and a line has this many
  // chunks.
  static constexpr u32 PIECES = TILE / CHUNK, PANEL = BK * TILE * BYTES;

  const Args& a;
  const Part<Pass, BLOCK, BLOCK> part{a};
  const u32 lane = threadIdx.x % WARP;
  const u32 my_m = threadIdx.x / WARP / 2 * 64, my_n = threadIdx.x / WARP % 2 * 64;

  // Where a chunk lies in an operand whose lines run along k, and in a panel.
  DEVICE static u32 in_lines(u32 line, u32 chunk) {
    return line * LINE + 16 * (chunk ^ (line / 2 % 4));
  }
  DEVICE static u32 in_panel(u32 k, u32 piece) {
    return 16 * (k * PIECES + (piece ^ (BYTES == 2 ? k / 4 % 2 : k & 2)));
  }

  // A thread copies four chunks of each operand for a stage, all at one k. They are in lines 32
  // apart, or in panels 2 apart. Those outside C repeat its edge.
  DEVICE static u32 k_in_line() { return threadIdx.x % 4 * CHUNK; }
  DEVICE static u32 k_in_b() { return Pass::ROWS_IN_K ? k_in_line() : threadIdx.x / PIECES % BK; }
  DEVICE u32 n_of(u32 i) const {
    const u32 size = part.pass.size_n(), panel = threadIdx.x / (PIECES * BK) + 2 * i;
    if constexpr (Pass::ROWS_IN_K) return min(part.n0 + threadIdx.x / 4 + 32 * i, size - 1);
    return min(part.n0 + panel * TILE, size - TILE) + threadIdx.x % PIECES * CHUNK;
  }
  DEVICE const u8* copy_of_b(const float* at) const {
    return at ? a.right + (at - (Pass::DY_IN_B ? a.dy : a.x)) * BYTES : a.ones;
  }

  // Where the chunks are at k = 0. It is worked out once, since the loop has no time for it.
  struct Starts {
    const u8 *left[4], *right[4];
    u32 right_bytes[4];  // of an element; 0 for the bias's column, which stays on the ones
  };

  DEVICE Starts starts() const {
    const Pass& pass = part.pass;
    Starts all;
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 m = min(part.m0 + threadIdx.x / 4 + 32 * i, pass.size_m() - 1);
      all.left[i] =
          a.left + (Pass::ROWS_IN_K ? pass.y_filter(m) * BYTES
                                    : (u64(pass.input) * pass.size_m() + m) * a.line_bytes);
      const float* at = pass.at_b(0, n_of(i));
      all.right[i] = copy_of_b(at);
      all.right_bytes[i] = at || !Pass::ROWS_IN_K ? BYTES : 0;
    }
    return all;
  }

  // Starts a stage's copies. Past the end of k, and off an image's edge, zeros arrive.
  template <u32 I = 0>
  DEVICE void fetch(const Starts& starts, u32 stage, u32 k0) const {
    const Pass& pass = part.pass;
    const u32 to = stage + in_lines(threadIdx.x / 4, threadIdx.x % 4), k = k0 + k_in_line();
    const u64 step = Pass::ROWS_IN_K ? pass.y_column(k) : k;
    cp_async<32 * I * LINE>(to, starts.left[I] + step * BYTES, k < part.k_end ? 16 : 0);

    const u32 own = k0 + k_in_b();
    const u8* from = starts.right[I] + u64(pass.b_step(own)) * starts.right_bytes[I];
    bool wanted = own < part.k_end;
    if constexpr (!Pass::SEPARABLE) {
      const float* at = pass.at_b(own, n_of(I));
      from = copy_of_b(at);
      wanted &= at || pass.missing_b(n_of(I)) != 0.0f;
    }
    const u32 panel =
        threadIdx.x / (PIECES * BK) * PANEL + in_panel(k_in_b(), threadIdx.x % PIECES);
    static_assert(2 * PANEL == 32 * LINE);
    cp_async<OPERAND + 2 * I * PANEL>(Pass::ROWS_IN_K ? to : stage + panel, from, wanted ? 16 : 0);
    if constexpr (I < 3) fetch<I + 1>(starts, stage, k0);
  }

  // B's fragments for a warp's eight MMAs across, in one half of a stage.
  template <u32 HALF>
  DEVICE void load_b(u32 stage, uint2 (&b)[8]) const {
    uint4 four[4];
    if constexpr (Pass::ROWS_IN_K) {
      const u32 at = stage + in_lines(my_n + lane % 8 + lane / 16 * 8, 2 * HALF + lane / 8 % 2);
      load_four<OPERAND, 16 * LINE, false>(at, four);
    } else if constexpr (BYTES == 2) {
      const u32 at = stage + my_n / TILE * PANEL + in_panel(lane % 16, lane / 16);
      load_four<OPERAND + HALF * PANEL / 2, PANEL, true>(at, four);
    } else {
      // ldmatrix cannot transpose 32-bit elements.
#pragma unroll
      for (u32 i = 0; i < 16; ++i) {
        const u32 k = 8 * HALF + i % 2 * 4 + lane % 4, piece = i / 2 % 2 * 2 + lane / 16;
        const u32 at =
            OPERAND + (my_n / TILE + i / 4) * PANEL + in_panel(k, piece) + lane / 4 % 4 * 4;
        (&four[i / 4].x)[i % 4] = *static_cast<const u32*>(__cvta_shared_to_generic(stage + at));
      }
    }
#pragma unroll
    for (u32 p = 0; p < 4; ++p)
      b[2 * p] = {four[p].x, four[p].y}, b[2 * p + 1] = {four[p].z, four[p].w};
  }

  template <u32 START, u32 STEP, bool TRANSPOSED>
  DEVICE static void load_four(u32 at, uint4 (&to)[4]) {
    to[0] = ldmatrix<START, TRANSPOSED>(at);
    to[1] = ldmatrix<START + STEP, TRANSPOSED>(at);
    to[2] = ldmatrix<START + 2 * STEP, TRANSPOSED>(at);
    to[3] = ldmatrix<START + 3 * STEP, TRANSPOSED>(at);
  }

  // Eight loads feed 32 MMAs.
  template <u32 HALF>
  DEVICE void multiply(u32 stage, float4 (&sums)[4][8]) const {
    uint4 left[4];
    uint2 right[8];
    load_four<0, 16 * LINE, false>(stage + in_lines(my_m + lane % 16, 2 * HALF + lane / 16), left);
    load_b<HALF>(stage, right);
#pragma unroll
    for (u32 i = 0; i < 32; ++i) mma<P>(sums[i / 8][i % 8], left[i / 8], right[i % 8]);
  }

  // Writes a lane's sums of one row of C. `low` and `high` are those of its two columns of each
  // MMA.
  DEVICE void write(u32 m, const float (&low)[8], const float (&high)[8],
                    const u32 (&columns)[4]) const {
    if constexpr (Pass::ROWS_IN_K) {
#pragma unroll
      for (u32 j = 0; j < 8; ++j) part.write_two(m, my_n + 8 * j + lane % 4 * 2, low[j], high[j]);
    } else if (m += part.m0; m < part.pass.size_m()) {
      const float o = part.pass.offset(m);
      float* row = part.pass.at_c(m, 0, 0);
#pragma unroll
      for (u32 p = 0; p < 4; ++p) {
        const float4 sum = {low[2 * p], high[2 * p], low[2 * p + 1], high[2 * p + 1]};
        if (column(p) >= part.pass.size_n()) continue;
        store4(row + columns[p], part.pass.epilogue(m, column(p), plus(sum, {o, o, o, o})));
      }
    }
  }

  // Unless the rows run along k, a lane has four fours in a row of C. This is where one starts.
  DEVICE u32 column(u32 p) const { return part.n0 + my_n + 16 * p + 4 * (lane % 4); }

  DEVICE void run() const {
    const u32 room = shared_address(dynamic_shared<u8[STAGES * STAGE]>());
    const Starts from = starts();
#pragma unroll
    for (u32 stage = 0; stage + 1 < STAGES; ++stage) {
      fetch(from, room + stage * STAGE, part.k_begin + stage * BK);
      cp_async_commit();
    }
    float4 sums[4][8] = {};
    u32 used = (STAGES - 1) * STAGE;
#pragma unroll 1
    for (u32 k0 = part.k_begin; k0 < part.k_end; k0 += BK) {
      // After the barrier the oldest stage has arrived, and every warp is done with the last.
      cp_async_wait<STAGES - 2>();
      __syncthreads();
      const u32 oldest = (used + STAGE) % (STAGES * STAGE);
      multiply<0>(room + oldest, sums);
      fetch(from, room + used, k0 + (STAGES - 1) * BK);
      cp_async_commit();
      multiply<1>(room + oldest, sums);
      used = oldest;
    }
    cp_async_wait_all();

    constexpr float SCALE = Pass::DY_IN_A || Pass::DY_IN_B ? 1.0f / P::GRADIENT_SCALE : 1.0f;
    u32 columns[4];
#pragma unroll
    for (u32 p = 0; p < 4; ++p)
      columns[p] = part.pass.at_c(0, column(p), 0) - part.pass.at_c(0, 0, 0);
#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
      float low[8], high[8];
#pragma unroll
      for (u32 j = 0; j < 8; ++j) {
        const float4 sum = scaled(sums[i / 2][j], SCALE);
        low[j] = i % 2 ? sum.z : sum.x, high[j] = i % 2 ? sum.w : sum.y;
      }
      write(my_m + 8 * i + lane / 4, low, high, columns);
    }
  }
};

template <class P, class Pass, class Args>
DEVICE void pipelined(const Args& a) {
  Pipelined<P, Pass, Args>{a}.run();
}

KERNEL(256) gemm_round_f16(RoundArgs a) { round_operands<F16>(a); }
KERNEL(THREADS, 2) conv_forward_pipelined_f16(WithCopies<GemmArgs> a) {
  pipelined<F16, Forward<true>>(a);
}
KERNEL(THREADS, 2) conv_input_gradient_pipelined_f16(WithCopies<GemmArgs> a) {
  pipelined<F16, InputGradient<true>>(a);
}
KERNEL(THREADS, 2) conv_weight_gradient_pipelined_f16(WithCopies<GemmArgs> a) {
  pipelined<F16, WeightGradient<true>>(a);
}
KERNEL(THREADS, 2) linear_forward_pipelined_f16(WithCopies<GemmArgs> a) {
  pipelined<F16, Forward<false>>(a);
}
KERNEL(THREADS, 2) linear_input_gradient_pipelined_f16(WithCopies<GemmArgs> a) {
  pipelined<F16, InputGradient<false>>(a);
}
KERNEL(THREADS, 2) linear_weight_gradient_pipelined_f16(WithCopies<GemmArgs> a) {
  pipelined<F16, WeightGradient<false>>(a);
}
KERNEL(THREADS, 2) padded_conv_forward_pipelined_f16(WithCopies<PaddedArgs> a) {
  pipelined<F16, PaddedForward>(a);
}
KERNEL(THREADS, 2) padded_conv_input_gradient_pipelined_f16(WithCopies<PaddedArgs> a) {
  pipelined<F16, PaddedInputGradient>(a);
}
KERNEL(THREADS, 2) padded_conv_weight_gradient_pipelined_f16(WithCopies<PaddedArgs> a) {
  pipelined<F16, PaddedWeightGradient>(a);
}

KERNEL(256) gemm_round_bf16(RoundArgs a) { round_operands<Bf16>(a); }
KERNEL(THREADS, 2) conv_forward_pipelined_bf16(WithCopies<GemmArgs> a) {
  pipelined<Bf16, Forward<true>>(a);
}
KERNEL(THREADS, 2) conv_input_gradient_pipelined_bf16(WithCopies<GemmArgs> a) {
  pipelined<Bf16, InputGradient<true>>(a);
}
KERNEL(THREADS, 2) conv_weight_gradient_pipelined_bf16(WithCopies<GemmArgs> a) {
  pipelined<Bf16, WeightGradient<true>>(a);
}
KERNEL(THREADS, 2) linear_forward_pipelined_bf16(WithCopies<GemmArgs> a) {
  pipelined<Bf16, Forward<false>>(a);
}
KERNEL(THREADS, 2) linear_input_gradient_pipelined_bf16(WithCopies<GemmArgs> a) {
  pipelined<Bf16, InputGradient<false>>(a);
}
KERNEL(THREADS, 2) linear_weight_gradient_pipelined_bf16(WithCopies<GemmArgs> a) {
  pipelined<Bf16, WeightGradient<false>>(a);
}
KERNEL(THREADS, 2) padded_conv_forward_pipelined_bf16(WithCopies<PaddedArgs> a) {
  pipelined<Bf16, PaddedForward>(a);
}
KERNEL(THREADS, 2) padded_conv_input_gradient_pipelined_bf16(WithCopies<PaddedArgs> a) {
  pipelined<Bf16, PaddedInputGradient>(a);
}
KERNEL(THREADS, 2) padded_conv_weight_gradient_pipelined_bf16(WithCopies<PaddedArgs> a) {
  pipelined<Bf16, PaddedWeightGradient>(a);
}

KERNEL(256) gemm_round_tf32(RoundArgs a) { round_operands<Tf32>(a); }
KERNEL(THREADS, 2) conv_forward_pipelined_tf32(WithCopies<GemmArgs> a) {
  pipelined<Tf32, Forward<true>>(a);
}
KERNEL(THREADS, 2) conv_input_gradient_pipelined_tf32(WithCopies<GemmArgs> a) {
  pipelined<Tf32, InputGradient<true>>(a);
}
KERNEL(THREADS, 2) conv_weight_gradient_pipelined_tf32(WithCopies<GemmArgs> a) {
  pipelined<Tf32, WeightGradient<true>>(a);
}
KERNEL(THREADS, 2) linear_forward_pipelined_tf32(WithCopies<GemmArgs> a) {
  pipelined<Tf32, Forward<false>>(a);
}
KERNEL(THREADS, 2) linear_input_gradient_pipelined_tf32(WithCopies<GemmArgs> a) {
  pipelined<Tf32, InputGradient<false>>(a);
}
KERNEL(THREADS, 2) linear_weight_gradient_pipelined_tf32(WithCopies<GemmArgs> a) {
  pipelined<Tf32, WeightGradient<false>>(a);
}
KERNEL(THREADS, 2) padded_conv_forward_pipelined_tf32(WithCopies<PaddedArgs> a) {
  pipelined<Tf32, PaddedForward>(a);
}
KERNEL(THREADS, 2) padded_conv_input_gradient_pipelined_tf32(WithCopies<PaddedArgs> a) {
  pipelined<Tf32, PaddedInputGradient>(a);
}
KERNEL(THREADS, 2) padded_conv_weight_gradient_pipelined_tf32(WithCopies<PaddedArgs> a) {
  pipelined<Tf32, PaddedWeightGradient>(a);
}
#endif
