// A whole CUDA program, to run with no GPU: see docs/emulator.md.
//
//   scripts/emulated --run examples/transpose.cu               checks both kernels
//   scripts/emulated --run examples/transpose.cu no-barrier    finds the race
//   scripts/count --run examples/transpose.cu                  shows what the padding saves
#include <cstdio>
#include <cstring>
#include <numeric>
#include <vector>

constexpr int SIDE = 256, TILE = 32;

// Without padding, a column of the tile lies in one bank of shared memory.
template <int PADDING>
__global__ void transpose(const float* in, float* out, bool has_barrier) {
  __shared__ float tile[TILE][TILE + PADDING];
  const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
  tile[y][x] = in[(top + y) * SIDE + left + x];
  if (has_barrier) __syncthreads();
  out[(left + y) * SIDE + top + x] = tile[x][y];
}

int main(int argc, char** argv) {
  const bool has_barrier = argc < 2 || strcmp(argv[1], "no-barrier") != 0;
  std::vector<float> matrix(SIDE * SIDE), turned(SIDE * SIDE);
  std::iota(matrix.begin(), matrix.end(), 0.0f);
  const size_t bytes = matrix.size() * sizeof(float);
  float *in, *out;
  cudaMalloc(&in, bytes);
  cudaMalloc(&out, bytes);
  cudaMemcpy(in, matrix.data(), bytes, cudaMemcpyHostToDevice);

  int wrong = 0;
  for (const auto kernel : {transpose<0>, transpose<1>}) {
    cudaMemset(out, 0, bytes);
    kernel<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(in, out, has_barrier);
    cudaMemcpy(turned.data(), out, bytes, cudaMemcpyDeviceToHost);
    for (int i = 0; i < SIDE * SIDE; ++i) wrong += turned[i] != matrix[i % SIDE * SIDE + i / SIDE];
  }
  printf("%d elements are wrong\n", wrong);
  cudaFree(in);
  cudaFree(out);
  return wrong != 0;
}
