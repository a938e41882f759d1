// The three passes of a convolution with padding, a stride, and perhaps no bias. They are the
// GEMMs of gemm.cuh with other addresses, and so take the same ladder:
//
//   z[f][i][j] = b[f] + sum over (c, u, v) of
//                w[f][c][u][v] * x[c][stride * i + u - padding][stride * j + v - padding]
//
// Off the edge of x, B is null and stands for zero. The forward pass stores epilogue(z).
#pragma once
#include "args/gemm_padded.cuh"
#include "gemm.cuh"
#include "shortcut.cuh"

template <class Unpadded>
struct Padded : Unpadded {
  static constexpr bool SEPARABLE = false;
  DEVICE const PaddedArgs& args() const { return static_cast<const PaddedArgs&>(this->a); }

  // x at a tap of the window at (tile, position, row).
  DEVICE const float* under(u32 tap, u32 column) const {
    const PaddedArgs& a = args();
    const auto c = this->split(a.window_area, tap), k = this->split(a.window, c.low);
    const auto t = this->split(a.positions, column / TILE), p = this->split(a.out_width, t.low);
    const u32 y = p.high * a.stride.value + k.high - a.padding;  // these wrap when negative
    const u32 x = p.low * a.stride.value + k.low - a.padding;
    if (y >= a.height || x >= a.width.value) return nullptr;
    const u32 plane = (t.high * a.channels + c.high) * a.pixels.value;
    return this->x() + (plane + y * a.width.value + x) * TILE + column % TILE;
  }
};

struct PaddedForward : Padded<Forward<true>> {
  DEVICE const float* at_b(u32 k, u32 n) const { return under(k, n); }
  DEVICE float offset(u32 m) const { return args().biased ? a.bias[filter_index(m)] : 0.0f; }

  template <class Value>
  DEVICE Value epilogue(u32 m, u32 n, Value z) const {
    const auto f = split(a.filters, m), t = split(a.positions, n / TILE);
    const auto p = split(a.out_width, t.low);
    const u64 tile = (u64(input) * a.sharing + f.high) * a.tiles + t.high;
    return args().epilogue.apply(z, args().epilogue.source(tile, f.low, p.high, p.low), n % TILE);
  }
};

// A tap reaches a pixel from one position at most, and from none if the stride steps over it.
struct PaddedInputGradient : Padded<InputGradient<true>> {
  DEVICE const float* at_b(u32 k, u32 n) const {
    const PaddedArgs& a = args();
    const auto f = split(a.window_area, k), tap = split(a.window, f.low);
    const auto t = split(a.pixels, n / TILE), pixel = split(a.width, t.low);
    // When these wrap, no position times the stride gives them back.
    const auto y = split(a.stride, pixel.high + a.padding - tap.high);
    const auto x = split(a.stride, pixel.low + a.padding - tap.low);
    if (y.low || x.low || y.high >= a.out_height || x.high >= a.out_width.value) return nullptr;
    const u32 plane = (t.high * a.filters.value + f.high) * positions();
    return a.dy + y_filter(0) + (plane + y.high * a.out_width.value + x.high) * TILE + n % TILE;
  }
};

struct PaddedWeightGradient : Padded<WeightGradient<true>> {
  DEVICE u32 size_n() const { return a.taps + args().biased; }
  DEVICE const float* at_b(u32 k, u32 n) const { return n < a.taps ? under(n, k) : nullptr; }
  DEVICE float missing_b(u32 n) const { return n < a.taps ? 0.0f : 1.0f; }
};
