// The backward pass of the residual shortcut (see shortcut.cuh):
//
//   dx[c][i][j] = other[c][i][j] + the passing grad of y[c + skipped][i / stride][j / stride]
//
// with no second term at the pixels that the stride steps over. One thread for four rows of dx.
#include "shortcut.cuh"

KERNEL(256) shortcut_backward_vector(ShortcutArgs a) {
  const Shortcut& s = a.shortcut;
  const u64 at = 4 * thread_in_grid(), plane = at / TILE / (s.height * s.width);
  if (plane >= a.planes) return;
  const u32 pixel = at / TILE - plane * s.height * s.width;
  const u32 i = pixel / s.width, j = pixel % s.width;
  float4 sum = a.other ? load4(a.other + at) : make_float4(0, 0, 0, 0);
  if (i % s.stride == 0 && j % s.stride == 0) {
    const u32 height = (s.height + s.stride - 1) / s.stride;
    const u32 width = (s.width + s.stride - 1) / s.stride;
    const u64 source = plane / s.channels * a.out_channels + s.skipped + plane % s.channels;
    const u64 column = (source * height + i / s.stride) * width + j / s.stride;
    sum = plus(sum, a.grads.passing(column * TILE + at % TILE));
  }
  store4(a.dx + at, sum);
}
