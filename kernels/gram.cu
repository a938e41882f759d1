// A weighted Gram matrix in f64. For entry (p, q), in a given pair of blocks:
//
//   H[p][q] = sum over rows i of weights[pair][i] * x[listed[p]][i] * x[listed[q]][i]
//
// The host lists the tiles of H that symmetry leaves to compute. The rows are cut into slices, and
// a thread block of 16 x 16 threads takes one tile of one slice. gram_add_slices then adds the
// slices in order, and fills in the mirrored entries.
#include "args/gram.cuh"
#include "common.cuh"

constexpr u32 SIDE = 16;

// A thread for each entry, straight from global memory.
KERNEL(256) gram_plain(GramArgs a) {
  const GramTile tile = a.tile();
  const u32 down = threadIdx.x / SIDE, across = threadIdx.x % SIDE;
  if (down >= tile.height || across >= tile.width) return;
  const u32 p = tile.top + down, q = tile.left + across;
  double sum = 0.0;
  for (u32 chunk = a.first_chunk(a.slice()); chunk < a.first_chunk(a.slice() + 1); ++chunk) {
    const double *u = a.run(chunk, a.listed[p]), *v = a.run(chunk, a.listed[q]);
    const double* weight = a.weight(chunk, tile.pair);
    for (u32 i = 0; i < CHUNK; ++i) sum = fma(weight[i] * u[i], v[i], sum);
  }
  a.out(p, q) = sum;
}

// SIDE rows of a tile's columns. The odd pitch spreads a column over the banks.
template <u32 EACH>
struct GramStage {
  double u[SIDE][SIDE * EACH + 1], v[SIDE][SIDE * EACH + 1];
};

// Thread (down, across) keeps EACH x EACH entries, SIDE apart, in registers. To stage, it reads row
// `across` of EACH columns on both sides, so that half a warp reads 128 bytes in a line.
template <u32 EACH>
DEVICE void staged_gram(const GramArgs& a) {
  GramStage<EACH>& stage = block_shared<GramStage<EACH>>();
  const GramTile tile = a.tile();
  const u32 down = threadIdx.x / SIDE, across = threadIdx.x % SIDE;
  // Past the tile's edge, its last column is computed again and not stored.
  u32 u_column[EACH], v_column[EACH];
#pragma unroll
  for (u32 n = 0; n < EACH; ++n) {
    u_column[n] = a.listed[tile.top + min(down + SIDE * n, tile.height - 1)];
    v_column[n] = a.listed[tile.left + min(down + SIDE * n, tile.width - 1)];
  }
  double sum[EACH][EACH] = {};
  const u32 end = a.first_chunk(a.slice() + 1);
  for (u32 chunk = a.first_chunk(a.slice()); chunk < end; ++chunk) {
#pragma unroll 1
    for (u32 row = across; row < CHUNK; row += SIDE) {
      const double weight = a.weight(chunk, tile.pair)[row];
#pragma unroll
      for (u32 n = 0; n < EACH; ++n) {
        stage.u[across][down + SIDE * n] = weight * a.run(chunk, u_column[n])[row];
        stage.v[across][down + SIDE * n] = a.run(chunk, v_column[n])[row];
      }
      __syncthreads();
#pragma unroll
      for (u32 i = 0; i < SIDE; ++i) {
#pragma unroll
        for (u32 m = 0; m < EACH; ++m) {
#pragma unroll
          for (u32 n = 0; n < EACH; ++n) {
            sum[m][n] = fma(stage.u[i][down + SIDE * m], stage.v[i][across + SIDE * n], sum[m][n]);
          }
        }
      }
      __syncthreads();
    }
  }
#pragma unroll
  for (u32 m = 0; m < EACH; ++m) {
#pragma unroll
    for (u32 n = 0; n < EACH; ++n) {
      const u32 p = down + SIDE * m, q = across + SIDE * n;
      if (p < tile.height && q < tile.width) a.out(tile.top + p, tile.left + q) = sum[m][n];
    }
  }
}

// Tiles of 16 x 16 through shared memory: two loads for each FMA.
KERNEL(256) gram_shared(GramArgs a) { staged_gram<1>(a); }

// Tiles of 64 x 64: a load for two FMAs.
KERNEL(256) gram_tiled(GramArgs a) { staged_gram<4>(a); }

// A thread for each entry of H.
KERNEL(256) gram_add_slices(GramArgs a) {
  const u64 entry = thread_in_grid(), entries = u64(a.order) * a.order;
  if (entry >= entries) return;
  double sum = 0.0;
  for (u32 slice = 0; slice < a.slices; ++slice) {
    sum += a.partial[slice * entries + a.sources[entry]];
  }
  a.matrix[entry] = sum;
}
