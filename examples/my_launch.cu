// A kernel of your own that states its launch: see docs/own-kernel.md.
//
// It stands in for the plain linear forward pass. A thread block takes one filter, keeps its
// weights in shared memory, and walks over the batch's rows.
#include "gemm.cuh"

// One thread runs this first. It gets our launch, and changes what it likes.
KERNEL(1) linear_forward_plain_launch(GemmArgs a, Launch* launch) {
  launch->blocks = a.models * a.filters.value;
  launch->threads = 64;
  launch->shared_bytes = a.taps * sizeof(float);
}

KERNEL(64) linear_forward_plain(GemmArgs a) {
  Forward<false> pass{{a, 0}};
  pass.input = blockIdx.x / pass.size_m();
  const u32 m = blockIdx.x % pass.size_m();
  float* w = reinterpret_cast<float*>(dynamic_shared());
  for (u32 k = threadIdx.x; k < a.taps; k += blockDim.x) w[k] = *pass.at_a(m, k);
  __syncthreads();
  for (u32 n = threadIdx.x; n < pass.size_n(); n += blockDim.x) {
    float sum = pass.offset(m);
    for (u32 k = 0; k < a.taps; ++k) sum = fmaf(w[k], *pass.at_b(k, n), sum);
    *pass.at_c(m, n, 0) = sum;
  }
}
