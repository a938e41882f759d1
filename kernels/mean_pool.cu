// Global mean pooling. x is [plane][pixel][TILE] and y is [plane][TILE], where a plane is one
// (model, tile, channel). One thread for each element that is written.
#include "args/mean_pool.cuh"
#include "common.cuh"

// y = the mean of x over the pixels.
KERNEL(256) mean_pool_forward(MeanPoolArgs a) {
  const u64 index = thread_in_grid(), plane = index / TILE;
  if (plane >= a.planes) return;
  const float* x = a.x + plane * a.pixels * TILE + index % TILE;
  float sum = 0.0f;
#pragma unroll 8
  for (u64 pixel = 0; pixel < a.pixels; ++pixel) sum += x[pixel * TILE];
  a.y[index] = sum / float(a.pixels);
}

// dx = dy / pixels.
KERNEL(256) mean_pool_backward(MeanPoolArgs a) {
  const u64 index = thread_in_grid(), plane = index / TILE / a.pixels;
  if (plane >= a.planes) return;
  a.x[index] = a.y[plane * TILE + index % TILE] / float(a.pixels);
}
