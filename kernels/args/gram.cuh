// The arguments of `gram`.
#pragma once
#include "common.cuh"

constexpr u32 CHUNK = 256;

struct GramTile {
  u32 pair, top, left, height, width, diagonal;
};

struct GramArgs {
  const double* x;        // [chunk][column][CHUNK]
  const u32* listed;      // [order]
  const double* weights;  // [chunk][pair][CHUNK]
  const GramTile* tiles;
  double* partial;     // [slice][order][order]
  const u32* sources;  // [order][order]: the computed entry that each one equals
  double* matrix;      // [order][order]
  u32 chunks, columns, pairs, order, slices;

  DEVICE u32 slice() const { return blockIdx.x % slices; }
  DEVICE GramTile tile() const { return tiles[blockIdx.x / slices]; }
  DEVICE u32 first_chunk(u32 of_slice) const { return of_slice * chunks / slices; }
  DEVICE const double* run(u32 chunk, u32 column) const {
    return x + (u64(chunk) * columns + column) * CHUNK;
  }
  DEVICE const double* weight(u32 chunk, u32 pair) const {
    return weights + (u64(chunk) * pairs + pair) * CHUNK;
  }
  DEVICE double& out(u32 p, u32 q) const { return partial[(u64(slice()) * order + p) * order + q]; }
};
