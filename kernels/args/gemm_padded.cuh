// The arguments of `padded-conv-*`.
#pragma once
#include "gemm.cuh"
#include "shortcut.cuh"

struct PaddedArgs : GemmArgs {
  Epilogue epilogue;
  Divisor stride;
  u32 height, padding, biased;
};
