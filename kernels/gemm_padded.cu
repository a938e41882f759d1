// The f32 entry points of padded convolutions. gemm_padded.cuh has the formula, and gemm.cuh the
// tiling. The table in src/ops/gemm/cuda.rs has the same tile sizes.
#include "gemm_padded.cuh"

// ResNet-32's layers have 16, 32 and 64 filters, and thousands of columns.
using SmallTiles = Tiled<16, 64, 16, 4>;
using WideTiles = Tiled<32, 128, 8, 8>;

KERNEL(256) padded_conv_forward_plain(PaddedArgs a) { plain_gemm<PaddedForward>(a); }
KERNEL(256) padded_conv_input_gradient_plain(PaddedArgs a) { plain_gemm<PaddedInputGradient>(a); }
KERNEL(256) padded_conv_weight_gradient_plain(PaddedArgs a) { plain_gemm<PaddedWeightGradient>(a); }

KERNEL(SmallTiles::THREADS) padded_conv_forward_tiled(PaddedArgs a) {
  SmallTiles::gemm<PaddedForward>(a);
}
KERNEL(SmallTiles::THREADS) padded_conv_input_gradient_tiled(PaddedArgs a) {
  SmallTiles::gemm<PaddedInputGradient>(a);
}
KERNEL(SmallTiles::THREADS) padded_conv_weight_gradient_tiled(PaddedArgs a) {
  SmallTiles::gemm<PaddedWeightGradient>(a);
}

KERNEL(WideTiles::THREADS) padded_conv_forward_tiled_wide(PaddedArgs a) {
  WideTiles::gemm<PaddedForward>(a);
}
KERNEL(WideTiles::THREADS) padded_conv_input_gradient_tiled_wide(PaddedArgs a) {
  WideTiles::gemm<PaddedInputGradient>(a);
}
KERNEL(WideTiles::THREADS) padded_conv_weight_gradient_tiled_wide(PaddedArgs a) {
  WideTiles::gemm<PaddedWeightGradient>(a);
}
