// The f32 entry points of padded convolutions. gemm_padded.cuh has the formula, and gemm.cuh the
// tiling. The table in src/ops/gemm/cuda.rs has the same tile sizes.
#include "gemm_padded.cuh"

// ResNet-32's layers have 16, 32 and 64 filters, and thousands of columns.
using SmallTiles = Tiled<16, 64, 16, 4>;
using WideTiles = Tiled<32, 128, 8, 8>;

#define VARIANTS(name, Pass)                                                            \
  KERNEL(256) name##_plain(PaddedArgs a) { plain_gemm<Pass>(a); }                       \
  KERNEL(SmallTiles::THREADS) name##_tiled(PaddedArgs a) { SmallTiles::gemm<Pass>(a); } \
  KERNEL(WideTiles::THREADS) name##_tiled_wide(PaddedArgs a) { WideTiles::gemm<Pass>(a); }

FOR_EACH_PADDED_PASS(VARIANTS)
