// Convolution and linear layers on tensor cores. gemm.cuh has the formulas and the addressing.
//
// A thread block of eight warps computes 64 x 128 of C, and each warp 2 x 2 fragments of that.
// Operands are f32 in global memory, and are rounded on their way into shared memory, where each
// lies as it was fetched: A as [m][k], and B with the batch's rows along its lines. As in the tiled
// variants, the next round is fetched during this one's MMAs, and a round has one barrier. A
// fragment's layout is opaque, so finished sums pass through a square of shared memory that the
// warp owns.
#include "gemm_padded.cuh"
#include "tensor.cuh"

#if __CUDA_ARCH__ >= 700
// The table in src/ops/gemm/cuda.rs has the same sizes. A warp has W x W fragments.
constexpr u32 BM = 64, BN = 128, W = 2;
constexpr u32 WARPS_ACROSS = BN / (W * FRAGMENT), WARPS = BM / (W * FRAGMENT) * WARPS_ACROSS;

template <bool ROWS_IN_K>
struct LayoutOfB {
  using Type = wmma::row_major;
};
template <>
struct LayoutOfB<true> {
  using Type = wmma::col_major;
};

template <class P, class Pass>
struct TensorGemm {
  using Stored = typename P::Stored;
  static constexpr u32 BK = 2 * P::K, A_PITCH = BK + SKEW<P>;
  static constexpr u32 B_LINES = Pass::ROWS_IN_K ? BN : BK;
  static constexpr u32 B_PITCH = Pass::ROWS_IN_K ? A_PITCH : BN + (SKEW<P> > 8 ? SKEW<P> : 8);
  static constexpr u32 C_PITCH = FRAGMENT + 8;
  static constexpr float A_SCALE = Pass::DY_IN_A ? P::GRADIENT_SCALE : 1.0f;
  static constexpr float B_SCALE = Pass::DY_IN_B ? P::GRADIENT_SCALE : 1.0f;

  struct alignas(32) Tiles {
    Stored a[2][BM * A_PITCH], b[2][B_LINES * B_PITCH];
    float c[WARPS][FRAGMENT * C_PITCH];
  };

  DEVICE static u32 in_a(u32 m, u32 k) { return m * A_PITCH + k; }
  DEVICE static u32 in_b(u32 k, u32 n) {
    return Pass::ROWS_IN_K ? n * B_PITCH + k : k * B_PITCH + n;
  }

  // Adds one round to the fragments that start at (m, n).
  DEVICE static void multiply(FragmentC<P> (&sum)[W][W], const Stored* a, const Stored* b, u32 m,
                              u32 n) {
#pragma unroll
    for (u32 k = 0; k < BK; k += P::K) {
      FragmentA<P, wmma::row_major> left[W];
      FragmentB<P, typename LayoutOfB<Pass::ROWS_IN_K>::Type> right[W];
#pragma unroll
      for (u32 i = 0; i < W; ++i) {
        wmma::load_matrix_sync(left[i], a + in_a(m + i * FRAGMENT, k), A_PITCH);
        wmma::load_matrix_sync(right[i], b + in_b(k, n + i * FRAGMENT), B_PITCH);
      }
#pragma unroll
      for (u32 f = 0; f < W * W; ++f) {
        wmma::mma_sync(sum[f / W][f % W], left[f / W], right[f % W], sum[f / W][f % W]);
      }
    }
  }

  DEVICE static void run(const GemmArgs& a) {
    const Part<Pass, BM, BN> part(a);
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const u32 my_m = warp / WARPS_ACROSS * W * FRAGMENT, my_n = warp % WARPS_ACROSS * W * FRAGMENT;
    // A warp whose fragments all lie outside C only helps to fetch.
    const bool inside = part.m0 + my_m < part.pass.size_m() && part.n0 + my_n < part.pass.size_n();

    Tiles& tiles = block_shared<Tiles>();
    Fetched<Pass, BM, BN, BK, WARPS * WARP> next;
    next.load(part, part.k_begin);
    FragmentC<P> sum[W][W];
#pragma unroll
    for (u32 f = 0; f < W * W; ++f) wmma::fill_fragment(sum[f / W][f % W], 0.0f);
    for (u32 k0 = part.k_begin, side = 0; k0 < part.k_end; k0 += BK, side ^= 1) {
#pragma unroll
      for (u32 i = 0; i < next.A_FOURS; ++i) {
        store_rounded<P>(tiles.a[side] + in_a(next.a_m(i), next.a_k()), scaled(next.a[i], A_SCALE));
      }
#pragma unroll
      for (u32 i = 0; i < next.B_FOURS; ++i) {
        store_rounded<P>(tiles.b[side] + in_b(next.b_k(i), next.b_n(i)),
                         scaled(next.b[i], B_SCALE));
      }
      __syncthreads();
      if (k0 + BK < part.k_end) next.load(part, k0 + BK);
      if (inside) multiply(sum, tiles.a[side], tiles.b[side], my_m, my_n);
    }
    if (!inside) return;

#pragma unroll
    for (u32 f = 0; f < W * W; ++f) {
      wmma::store_matrix_sync(tiles.c[warp], sum[f / W][f % W], C_PITCH, wmma::mem_row_major);
      __syncwarp();
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        const u32 m = half * 8 + lane / 4, n = lane % 4 * 4;
        part.write(my_m + f / W * FRAGMENT + m, my_n + f % W * FRAGMENT + n,
                   scaled(load4(tiles.c[warp] + m * C_PITCH + n), 1.0f / (A_SCALE * B_SCALE)));
      }
      __syncwarp();
    }
  }
};

KERNEL(WARPS* WARP) conv_forward_tensor_f16(GemmArgs a) { TensorGemm<F16, Forward<true>>::run(a); }
KERNEL(WARPS* WARP) conv_input_gradient_tensor_f16(GemmArgs a) {
  TensorGemm<F16, InputGradient<true>>::run(a);
}
KERNEL(WARPS* WARP) conv_weight_gradient_tensor_f16(GemmArgs a) {
  TensorGemm<F16, WeightGradient<true>>::run(a);
}
KERNEL(WARPS* WARP) linear_forward_tensor_f16(GemmArgs a) {
  TensorGemm<F16, Forward<false>>::run(a);
}
KERNEL(WARPS* WARP) linear_input_gradient_tensor_f16(GemmArgs a) {
  TensorGemm<F16, InputGradient<false>>::run(a);
}
KERNEL(WARPS* WARP) linear_weight_gradient_tensor_f16(GemmArgs a) {
  TensorGemm<F16, WeightGradient<false>>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_forward_tensor_f16(PaddedArgs a) {
  TensorGemm<F16, PaddedForward>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_input_gradient_tensor_f16(PaddedArgs a) {
  TensorGemm<F16, PaddedInputGradient>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_weight_gradient_tensor_f16(PaddedArgs a) {
  TensorGemm<F16, PaddedWeightGradient>::run(a);
}
#if __CUDA_ARCH__ >= 800
KERNEL(WARPS* WARP) conv_forward_tensor_bf16(GemmArgs a) {
  TensorGemm<Bf16, Forward<true>>::run(a);
}
KERNEL(WARPS* WARP) conv_input_gradient_tensor_bf16(GemmArgs a) {
  TensorGemm<Bf16, InputGradient<true>>::run(a);
}
KERNEL(WARPS* WARP) conv_weight_gradient_tensor_bf16(GemmArgs a) {
  TensorGemm<Bf16, WeightGradient<true>>::run(a);
}
KERNEL(WARPS* WARP) linear_forward_tensor_bf16(GemmArgs a) {
  TensorGemm<Bf16, Forward<false>>::run(a);
}
KERNEL(WARPS* WARP) linear_input_gradient_tensor_bf16(GemmArgs a) {
  TensorGemm<Bf16, InputGradient<false>>::run(a);
}
KERNEL(WARPS* WARP) linear_weight_gradient_tensor_bf16(GemmArgs a) {
  TensorGemm<Bf16, WeightGradient<false>>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_forward_tensor_bf16(PaddedArgs a) {
  TensorGemm<Bf16, PaddedForward>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_input_gradient_tensor_bf16(PaddedArgs a) {
  TensorGemm<Bf16, PaddedInputGradient>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_weight_gradient_tensor_bf16(PaddedArgs a) {
  TensorGemm<Bf16, PaddedWeightGradient>::run(a);
}

KERNEL(WARPS* WARP) conv_forward_tensor_tf32(GemmArgs a) {
  TensorGemm<Tf32, Forward<true>>::run(a);
}
KERNEL(WARPS* WARP) conv_input_gradient_tensor_tf32(GemmArgs a) {
  TensorGemm<Tf32, InputGradient<true>>::run(a);
}
KERNEL(WARPS* WARP) conv_weight_gradient_tensor_tf32(GemmArgs a) {
  TensorGemm<Tf32, WeightGradient<true>>::run(a);
}
KERNEL(WARPS* WARP) linear_forward_tensor_tf32(GemmArgs a) {
  TensorGemm<Tf32, Forward<false>>::run(a);
}
KERNEL(WARPS* WARP) linear_input_gradient_tensor_tf32(GemmArgs a) {
  TensorGemm<Tf32, InputGradient<false>>::run(a);
}
KERNEL(WARPS* WARP) linear_weight_gradient_tensor_tf32(GemmArgs a) {
  TensorGemm<Tf32, WeightGradient<false>>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_forward_tensor_tf32(PaddedArgs a) {
  TensorGemm<Tf32, PaddedForward>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_input_gradient_tensor_tf32(PaddedArgs a) {
  TensorGemm<Tf32, PaddedInputGradient>::run(a);
}
KERNEL(WARPS* WARP) padded_conv_weight_gradient_tensor_tf32(PaddedArgs a) {
  TensorGemm<Tf32, PaddedWeightGradient>::run(a);
}
#endif
#endif
