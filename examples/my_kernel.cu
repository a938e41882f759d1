// A kernel of your own for `--ptx`: see docs/own-kernel.md.
//
// It stands in for the plain linear forward pass, so it has that entry point's name and argument,
// and gets its grid: one thread for each output. Unlike ours, it keeps four sums, so that an FMA
// need not wait for the one before.
#include "gemm.cuh"

KERNEL(256) linear_forward_plain(GemmArgs a) {
  Forward<false> pass{{a, 0}};
  const u64 index = thread_in_grid(), line = index / pass.size_n();
  if (line >= u64(a.models / a.sharing) * pass.size_m()) return;
  pass.input = line / pass.size_m();
  const u32 m = line % pass.size_m(), n = index % pass.size_n();

  // A filter's weights are consecutive, and a row's inputs are TILE apart.
  const float *w = pass.at_a(m, 0), *x = pass.at_b(0, n);
  float sum[4] = {};
  for (u32 k = 0; k < a.taps; k += 4) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      if (k + i < a.taps) sum[i] = fmaf(w[k + i], x[(k + i) * TILE], sum[i]);
    }
  }
  *pass.at_c(m, n, 0) = (sum[0] + sum[1]) + (sum[2] + sum[3]) + pass.offset(m);
}
