// The arguments of the `wgmma` variants of the GEMMs.
#pragma once
#include "gemm_padded.cuh"

constexpr u32 FORWARD = 0, INPUT_GRADIENT = 1, WEIGHT_GRADIENT = 2;

// An operand's copy, as [product][step of k][8 lines][plane][line][bytes of k]. A line is a row of
// A or a column of B. There is a product for each input and slice of k.
struct PackedOperand {
  u8* bytes;
  u32 lines;       // whole tiles of them
  Divisor blocks;  // of the packing launch, along the lines
};

// An unpadded layer has a stride of 1, no padding and no epilogue here.
struct WgmmaArgs : PaddedArgs {
  PackedOperand left, right;
  Divisor steps;
  u32 products, pass, is_linear;
};
