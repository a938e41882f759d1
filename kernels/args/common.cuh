// Each kernel takes one struct by value. The files of this folder declare those structs, what they
// point to, and any layout of dynamic shared memory that depends on a launch's shapes.
//
// src/build.rs makes Rust of them, so a launch that lacks a field or gives it another type does not
// compile. It reads constants, and structs of scalars, pointers, arrays and other such structs; it
// passes over functions. A struct whose name does not end in `Args` is copied to the GPU as bytes,
// and must spell out its padding. One with default member initialisers is a layout, which Rust
// works out by the same sums.
//
// An edit here rebuilds the engine. An edit of any other kernel file only relinks it.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 TILE = 16;
constexpr u32 WARP = 32;

#define DEVICE __device__ __forceinline__

DEVICE float4 load4(const float* at) { return *reinterpret_cast<const float4*>(at); }
DEVICE void store4(float* at, float4 value) { *reinterpret_cast<float4*>(at) = value; }
DEVICE u32 round_up(u32 count, u32 multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

// One row of a group's training set.
struct Sample {
  u32 row;       // in the uploaded inputs
  u32 position;  // in the group's own list, where side data is kept
  u32 answer;    // the class to learn
  u32 view;      // how an image is mirrored and moved; at 0 it is as stored
};

// The uploaded inputs: rows of `width` bytes or floats, padded with zeros to a multiple of 16
// bytes.
struct Inputs {
  const u32* words;
  u32 width, pitch;  // pitch: words from one row to the next
  u32 floats, unused;

  DEVICE float at(u32 row, u32 column) const {
    const u32* start = words + u64(row) * pitch;
    if (floats) return __uint_as_float(start[column]);
    return float(reinterpret_cast<const u8*>(start)[column]);
  }

  // A sample's image is padded by 4 zeros, cropped, and perhaps mirrored. These are the stored line
  // and column that are seen at y and x. They wrap when negative.
  DEVICE static u32 line_of(const Sample& sample, u32 y) {
    return y + ((sample.view / 18 + 4) % 9 - 4);
  }
  DEVICE static u32 column_of(const Sample& sample, u32 x, u32 across) {
    return (sample.view % 2 ? across - 1 - x : x) + (sample.view / 2 + 4) % 9 - 4;
  }

  DEVICE float pixel(const Sample& sample, u32 channel, u32 y, u32 x, u32 down, u32 across) const {
    y = line_of(sample, y);
    x = column_of(sample, x, across);
    return y < down && x < across ? at(sample.row, (channel * down + y) * across + x) : 0.0f;
  }
};

// The batch of the current step. A graph freezes its arguments, so the step is read from memory.
struct Batch {
  const Sample* samples;  // [group][total]
  const u32* step;
  u32 groups, total;
  u32 size, rows;  // the rows of a full batch, and of this one

  DEVICE u32 tiles() const { return (rows + TILE - 1) / TILE; }
  // A step past the list's end takes its last rows, so that no step can reach outside a buffer.
  DEVICE u32 start() const { return min(*step * size, total - rows); }
  DEVICE const Sample* of_group(u32 group) const { return samples + u64(group) * total + start(); }
  DEVICE const Sample* of_model(u32 model, u32 models) const {
    return of_group(model / (models / groups));
  }
  // Where feature 0 of a model's row lies, in a tensor of `features` features.
  DEVICE u64 locate(u32 model, u32 row, u32 features) const {
    return (u64(model) * tiles() + row / TILE) * features * TILE + row % TILE;
  }
};
