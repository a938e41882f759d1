// ReLU followed by max pooling over squares of window_rows x window, which do not overlap.
// A window of 1 is ReLU alone. Pixels beyond the last whole square are dropped.
//
// x is [plane][height][width][TILE], and y [plane][height / window_rows][width / window][TILE],
// where a plane is one (model, tile, channel). NaN passes through, so that a broken model shows in
// its loss.
#include "args/relu.cuh"
#include "common.cuh"

struct Largest {
  float value;
  u32 at;  // (ky * window + kx) of the first largest pixel, or none if no pixel is above 0
};

DEVICE Largest largest(const ReluArgs& a, u64 plane, u32 y, u32 x, u32 row) {
  const float* corner =
      a.x + ((plane * a.height + y * a.window_rows) * a.width + x * a.window) * TILE;
  Largest best = {0.0f, ~0u};
  for (u32 ky = 0; ky < a.window_rows; ++ky) {
    for (u32 kx = 0; kx < a.window; ++kx) {
      const float value = corner[(ky * a.width + kx) * TILE + row];
      if (value > best.value || value != value) best = {value, ky * a.window_rows + kx};
    }
  }
  return best;
}

// y = max(0, the square's pixels), with one thread for each element of y.
KERNEL(256) rectify_forward(ReluArgs a) {
  const u32 out_height = a.height / a.window_rows, out_width = a.width / a.window;
  const u64 index = thread_in_grid(), plane = index / TILE / (out_height * out_width);
  if (plane >= a.planes) return;
  const u32 position = index / TILE - plane * out_height * out_width;
  a.out[index] = largest(a, plane, position / out_width, position % out_width, index % TILE).value;
}

// dx = dy at the square's first largest pixel if that is above 0, and 0 elsewhere.
// One thread for each row of each square, counting the broken squares along two edges.
KERNEL(256) rectify_backward(ReluArgs a) {
  const u32 out_height = a.height / a.window_rows, out_width = a.width / a.window;
  const u32 down = (a.height + a.window_rows - 1) / a.window_rows;
  const u32 across = (a.width + a.window - 1) / a.window;
  const u64 index = thread_in_grid(), plane = index / TILE / (down * across);
  if (plane >= a.planes) return;
  const u32 square = index / TILE - plane * down * across, row = index % TILE;
  const u32 y = square / across, x = square % across;
  u32 winner = ~0u;
  float grad = 0.0f;
  if (y < out_height && x < out_width) {
    winner = largest(a, plane, y, x, row).at;
    grad = a.dy[((plane * out_height + y) * out_width + x) * TILE + row];
  }
  for (u32 ky = 0; ky < a.window_rows && y * a.window_rows + ky < a.height; ++ky) {
    for (u32 kx = 0; kx < a.window && x * a.window + kx < a.width; ++kx) {
      const u64 pixel = (plane * a.height + y * a.window_rows + ky) * a.width + x * a.window + kx;
      a.out[pixel * TILE + row] = ky * a.window_rows + kx == winner ? grad : 0.0f;
    }
  }
}
