// The names that version 0.1.0 gave to gemm.cuh and its contents, so that a user's kernel which was
// written against them still compiles. None of our kernels includes this file.
#pragma once
#include "gemm.cuh"

using AffineArgs = GemmArgs;
using Draw = Sample;
// Function templates and members cannot have aliases.
#define plain_product plain_gemm
#define shared_product shared_gemm
#define product gemm
#define finish epilogue
