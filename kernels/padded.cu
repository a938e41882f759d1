// The f32 entry points of padded convolutions. padded.cuh has the formula, and affine.cuh the
// tiling. `block_of` in cuda.rs has the same tile sizes.
#include "padded.cuh"

// ResNet-32's layers have 16, 32 and 64 filters, and thousands of columns.
using SmallTiles = Tiled<16, 64, 16, 4>;
using WideTiles = Tiled<32, 128, 8, 8>;

#define VARIANTS(name, Pass)                                                               \
  KERNEL(256) name##_plain(PaddedArgs a) { plain_product<Pass>(a); }                       \
  KERNEL(SmallTiles::THREADS) name##_tiled(PaddedArgs a) { SmallTiles::product<Pass>(a); } \
  KERNEL(WideTiles::THREADS) name##_tiled_wide(PaddedArgs a) { WideTiles::product<Pass>(a); }

FOR_EACH_PADDED_PASS(VARIANTS)
