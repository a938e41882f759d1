// Convolution and linear layers as GEMMs, C[m][n] = sum over k of A[m][k] * B[k][n].
//
//   pass              m          n                      k
//   Forward           filter     (tile, position, row)  tap
//   InputGradient     channel    (tile, pixel, row)     (filter, ky, kx)
//   WeightGradient    filter     tap, then the bias     (tile, position, row)
//
// A tap is (channel, ky, kx). Weights are [model][filter][tap]; activations are as in common.cuh,
// with features in (channel, y, x) order. Nothing is unfolded in memory: a pass computes
// addresses as it loads. A linear layer is the case of one pixel and a 1x1 window, which
// CONV = false folds into the code.
//
// Models that read the same input (a group's first layer) are one wide GEMM: m runs over the
// filters of all of them, and the input is loaded once.
#pragma once
#include "args/gemm.cuh"
#include "common.cuh"

// The addressing that the three passes share.
template <bool CONV>
struct Layer {
  const GemmArgs& a;
  u32 input;  // which x this GEMM reads

  struct Split {
    u32 high, low;
  };
  DEVICE static Split split(const Divisor& by, u32 n) {
    const u32 high = CONV ? by.quotient(n) : n;
    return {high, CONV ? n - high * by.value : 0};
  }
  DEVICE u32 pixels() const { return CONV ? a.pixels.value : 1; }
  DEVICE u32 positions() const { return CONV ? a.positions.value : 1; }

  // x at a tap of the window at (tile, position, row) is x()[x_window(n) + x_tap(tap)].
  DEVICE const float* x() const {
    return a.x + u64(input) * a.tiles * a.channels * pixels() * TILE;
  }
  DEVICE u32 x_tap(u32 tap) const {
    const Split c = split(a.window_area, tap), k = split(a.window, c.low);
    return (c.high * pixels() + k.high * a.width.value + k.low) * TILE;
  }
  DEVICE u32 x_window(u32 n) const {
    const Split t = split(a.positions, n / TILE), p = split(a.out_width, t.low);
    return (t.high * a.channels * pixels() + p.high * a.width.value + p.low) * TILE + n % TILE;
  }
  // y of wide filter m at (tile, position, row) is y[y_filter(m) + y_column(n)].
  DEVICE u64 y_filter(u32 m) const {
    const u32 sharer = a.filters.quotient(m), filter = m - sharer * a.filters.value;
    const u64 model = u64(input) * a.sharing + sharer;
    return (model * a.tiles * a.filters.value + filter) * positions() * TILE;
  }
  DEVICE u32 y_column(u32 n) const {
    const Split t = split(a.positions, n / TILE);
    return (t.high * a.filters.value * positions() + t.low) * TILE + n % TILE;
  }
  DEVICE u32 wide_filters() const { return a.sharing * a.filters.value; }
  DEVICE u64 filter_index(u32 m) const { return u64(input) * wide_filters() + m; }
  DEVICE u32 output_columns() const { return a.tiles * positions() * TILE; }

  // Unless a pass says otherwise: what a null address in column n of B stands for, and what is
  // stored for one or four sums of C.
  DEVICE float missing_b(u32) const { return 0.0f; }
  template <class Value>
  DEVICE Value epilogue(u32, u32, Value sum) const {
    return sum;
  }
};

// A pass gives the GEMM's sizes, the addresses of A and B, and how to store C.
// ROWS_IN_K says where the batch's rows run: along k in both operands, or else along n in B and C.
// Four elements in that direction, from a multiple of four, are one aligned float4.
// DY_IN_A and DY_IN_B say which operand, if any, is a gradient. With SEPARABLE, an address of B
// that is not null is at_b(0, n) + b_step(k). Where rows run along n, one of C is at_c(m, 0) +
// c_step(n).

// y = bias + w * x
template <bool CONV>
struct Forward : Layer<CONV> {
  static constexpr bool ROWS_IN_K = false, DY_IN_A = false, DY_IN_B = false, SEPARABLE = true;
  DEVICE u32 b_step(u32 k) const { return this->x_tap(k); }
  DEVICE u32 size_m() const { return this->wide_filters(); }
  DEVICE u32 size_n() const { return this->output_columns(); }
  DEVICE u32 size_k() const { return this->a.taps; }
  DEVICE const float* at_a(u32 m, u32 k) const {
    return this->a.weights + this->filter_index(m) * this->a.taps + k;
  }
  DEVICE const float* at_b(u32 k, u32 n) const {
    return this->x() + this->x_window(n) + this->x_tap(k);
  }
  DEVICE float offset(u32 m) const { return this->a.bias[this->filter_index(m)]; }
  DEVICE u32 c_step(u32 n) const { return this->y_column(n); }
  DEVICE float* at_c(u32 m, u32 n, u32) const {
    return this->a.out + this->y_filter(m) + c_step(n);
  }
};

// dx[c][y][x] = sum of w[f][c][ky][kx] * dy[f][y - ky][x - kx]. Off dy's edge, B is null: zero.
template <bool CONV>
struct InputGradient : Layer<CONV> {
  static constexpr bool ROWS_IN_K = false, DY_IN_A = false, DY_IN_B = true, SEPARABLE = !CONV;
  DEVICE u32 b_step(u32 k) const { return k * TILE; }
  DEVICE u32 area() const { return CONV ? this->a.window_area.value : 1; }
  DEVICE u32 size_m() const { return this->a.channels; }
  DEVICE u32 size_n() const { return this->a.tiles * this->pixels() * TILE; }
  DEVICE u32 size_k() const { return this->a.filters.value * area(); }
  DEVICE const float* at_a(u32 m, u32 k) const {
    const auto f = this->split(this->a.window_area, k);
    return this->a.weights + this->filter_index(f.high) * this->a.taps + m * area() + f.low;
  }
  DEVICE const float* at_b(u32 k, u32 n) const {
    const GemmArgs& a = this->a;
    const auto f = this->split(a.window_area, k), tap = this->split(a.window, f.low);
    const auto t = this->split(a.pixels, n / TILE), pixel = this->split(a.width, t.low);
    const u32 y = pixel.high - tap.high, x = pixel.low - tap.low;  // these wrap when negative
    if (CONV && (y >= a.out_height || x >= a.out_width.value)) return nullptr;
    const u32 plane = (t.high * a.filters.value + f.high) * this->positions();
    return a.dy + this->y_filter(0) + (plane + y * a.out_width.value + x) * TILE + n % TILE;
  }
  DEVICE float offset(u32) const { return 0.0f; }
  DEVICE u32 c_step(u32 n) const {
    const auto t = this->split(this->a.pixels, n / TILE);
    return (t.high * this->a.channels * this->pixels() + t.low) * TILE + n % TILE;
  }
  DEVICE float* at_c(u32 m, u32 n, u32) const {
    const u64 plane = u64(this->input) * this->a.tiles * this->a.channels + m;
    return this->a.out + plane * this->pixels() * TILE + c_step(n);
  }
};

// dw[f][tap] = sum of dy[f] * x[tap], and db[f] = sum of dy[f]: one more column, where B is
// null, which here stands for one. Slice s of k writes the s-th copy of dw and of db.
template <bool CONV>
struct WeightGradient : Layer<CONV> {
  static constexpr bool ROWS_IN_K = true, DY_IN_A = true, DY_IN_B = false, SEPARABLE = true;
  DEVICE u32 b_step(u32 k) const { return this->x_window(k); }
  DEVICE u32 size_m() const { return this->wide_filters(); }
  DEVICE u32 size_n() const { return this->a.taps + 1; }
  DEVICE u32 size_k() const { return this->output_columns(); }
  DEVICE const float* at_a(u32 m, u32 k) const {
    return this->a.dy + this->y_filter(m) + this->y_column(k);
  }
  DEVICE const float* at_b(u32 k, u32 n) const {
    return n < this->a.taps ? this->x() + this->x_window(k) + this->x_tap(n) : nullptr;
  }
  DEVICE float missing_b(u32) const { return 1.0f; }
  DEVICE float offset(u32) const { return 0.0f; }
  DEVICE float* at_c(u32 m, u32 n, u32 slice) const {
    const GemmArgs& a = this->a;
    const u64 filter = u64(slice) * a.models * a.filters.value + this->filter_index(m);
    return n < a.taps ? a.out + filter * a.taps + n : a.bias_out + filter;
  }
};

// The plain variant: one thread for each element of C, straight from global memory.
template <class Pass>
DEVICE void plain_gemm(const GemmArgs& a) {
  Pass pass{a, 0};
  const u64 index = thread_in_grid(), line = index / pass.size_n();
  if (line >= u64(a.models / a.sharing) * pass.size_m()) return;
  pass.input = line / pass.size_m();
  const u32 m = line % pass.size_m(), n = index % pass.size_n();
  float sum = 0.0f;
  for (u32 k = 0; k < pass.size_k(); ++k) {
    const float* b = pass.at_b(k, n);
    sum = fmaf(*pass.at_a(m, k), b ? *b : pass.missing_b(n), sum);
  }
  *pass.at_c(m, n, 0) = pass.epilogue(m, n, sum + pass.offset(m));
}

// One block's part of a GEMM: BM x BN of C, over one slice of k. Blocks are numbered
// (input, slice of k, tile of m, tile of n), the last fastest.
template <class Pass, u32 BM, u32 BN>
struct Part {
  Pass pass;
  u32 m0, n0, slice, k_begin, k_end;

  DEVICE explicit Part(const GemmArgs& a) : pass{a, 0} {
    const u32 across = (pass.size_n() + BN - 1) / BN, down = (pass.size_m() + BM - 1) / BM;
    n0 = blockIdx.x % across * BN;
    m0 = blockIdx.x / across % down * BM;
    slice = blockIdx.x / across / down % a.slices;
    pass.input = blockIdx.x / across / down / a.slices;
    k_begin = slice * a.slice_length;
    k_end = min(k_begin + a.slice_length, pass.size_k());
  }

  // Writes two sums of a weight gradient, as `write` does four.
  DEVICE void write_two(u32 m, u32 n, float first, float second) const {
    m += m0;
    n += n0;
    if (m >= pass.size_m() || n >= pass.size_n()) return;
    *pass.at_c(m, n, slice) = first;
    if (n + 1 < pass.size_n()) *pass.at_c(m, n + 1, slice) = second;
  }

  // Writes four sums along n, from (m, n) of the part, as far as they lie within C.
  DEVICE void write(u32 m, u32 n, float4 sum) const {
    m += m0;
    n += n0;
    if (m >= pass.size_m() || n >= pass.size_n()) return;
    if constexpr (Pass::ROWS_IN_K) {
      *pass.at_c(m, n, slice) = sum.x;
      if (n + 1 < pass.size_n()) *pass.at_c(m, n + 1, slice) = sum.y;
      if (n + 2 < pass.size_n()) *pass.at_c(m, n + 2, slice) = sum.z;
      if (n + 3 < pass.size_n()) *pass.at_c(m, n + 3, slice) = sum.w;
    } else {
      const float o = pass.offset(m);
      sum = make_float4(sum.x + o, sum.y + o, sum.z + o, sum.w + o);
      store4(pass.at_c(m, n, slice), pass.epilogue(m, n, sum));
    }
  }
};

// The shared variant. A thread block computes SIDE x SIDE of C, with a thread for each element. In
// a round each thread brings one element of A and one of B into shared memory. That cuts global
// loads by SIDE, but an FMA still takes two shared loads.
constexpr u32 SIDE = 16;

struct Squares {
  float a[SIDE][SIDE], b[SIDE][SIDE];
};

template <class Pass>
DEVICE void shared_gemm(const GemmArgs& a) {
  const Part<Pass, SIDE, SIDE> part(a);
  const Pass& pass = part.pass;
  const u32 i = threadIdx.x / SIDE, j = threadIdx.x % SIDE, m = part.m0 + i, n = part.n0 + j;
  Squares& squares = block_shared<Squares>();
  float sum = 0.0f;
  for (u32 k0 = part.k_begin; k0 < part.k_end; k0 += SIDE) {
    squares.a[i][j] = m < pass.size_m() && k0 + j < part.k_end ? *pass.at_a(m, k0 + j) : 0.0f;
    float right = 0.0f;
    if (n < pass.size_n() && k0 + i < part.k_end) {
      const float* b = pass.at_b(k0 + i, n);
      right = b ? *b : pass.missing_b(n);
    }
    squares.b[i][j] = right;
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < SIDE; ++k) sum = fmaf(squares.a[i][k], squares.b[k][j], sum);
    __syncthreads();
  }
  if (m >= pass.size_m() || n >= pass.size_n()) return;
  *pass.at_c(m, n, part.slice) = pass.epilogue(m, n, sum + pass.offset(m));
}

// A thread's share of one round's operands, BM x BK of A and BK x BN of B, on its way from global
// to shared memory. It comes in fours: along k in A, and along the batch's rows in B. Consecutive
// threads take consecutive fours, and what lies outside the GEMM is zero.
template <class Pass, u32 BM, u32 BN, u32 BK, u32 THREADS>
struct Fetched {
  static constexpr u32 A_FOURS = BM * BK / 4 / THREADS, B_FOURS = BN * BK / 4 / THREADS;
  static_assert(A_FOURS * THREADS * 4 == BM * BK && B_FOURS * THREADS * 4 == BN * BK);
  float4 a[A_FOURS], b[B_FOURS];

  // Where the thread's i-th four starts, in an operand whose lines have this length.
  DEVICE static u32 line(u32 i, u32 length) {
    return threadIdx.x / (length / 4) + i * (THREADS / (length / 4));
  }
  DEVICE static u32 along(u32 length) { return threadIdx.x % (length / 4) * 4; }
  DEVICE static u32 a_m(u32 i) { return line(i, BK); }
  DEVICE static u32 a_k() { return along(BK); }
  DEVICE static u32 b_k(u32 i) { return Pass::ROWS_IN_K ? along(BK) : line(i, BN); }
  DEVICE static u32 b_n(u32 i) { return Pass::ROWS_IN_K ? line(i, BK) : along(BN); }

  DEVICE void load(const Part<Pass, BM, BN>& part, u32 k0) {
    const Pass& pass = part.pass;
#pragma unroll
    for (u32 i = 0; i < A_FOURS; ++i) {
      const u32 m = part.m0 + a_m(i), k = k0 + a_k();
      a[i] = make_float4(0, 0, 0, 0);
      if (m >= pass.size_m() || k >= part.k_end) continue;
      if constexpr (Pass::ROWS_IN_K) {
        a[i] = load4(pass.at_a(m, k));  // here k_end is a multiple of TILE
      } else {
        // A filter's weights start at any address.
        a[i].x = *pass.at_a(m, k);
        if (k + 1 < part.k_end) a[i].y = *pass.at_a(m, k + 1);
        if (k + 2 < part.k_end) a[i].z = *pass.at_a(m, k + 2);
        if (k + 3 < part.k_end) a[i].w = *pass.at_a(m, k + 3);
      }
    }
#pragma unroll
    for (u32 i = 0; i < B_FOURS; ++i) {
      const u32 k = k0 + b_k(i), n = part.n0 + b_n(i);
      b[i] = make_float4(0, 0, 0, 0);
      if (k < part.k_end && n < pass.size_n()) {
        const float* at = pass.at_b(k, n);
        const float fill = pass.missing_b(n);
        b[i] = at ? load4(at) : make_float4(fill, fill, fill, fill);
      }
    }
  }
};

// The tiled variants. A thread block computes BM x BN of C, and each thread T x T of that in
// registers: T / 2 shared loads of 128 bits feed T * T FMAs. A thread's fours lie BM / (T / 4) and
// BN / (T / 4) apart, so that neighbours read neighbouring banks. The next BK of k is fetched into
// registers during the FMAs, and shared memory is double-buffered, so a round has one barrier.
//
// With warp tiling a thread has TM x T instead, and a warp's lanes are 4 x 8 over a rectangle of
// their own. The warp then reads 4 TM + 8 T values for each k, which is the least for its 32 TM T
// FMAs.
template <u32 BM, u32 BN, u32 BK, u32 T, u32 TM = T>
struct Tiled {
  static constexpr bool WARP_TILED = TM != T;
  static constexpr u32 THREADS = BM / TM * BN / T;
  // From one of a thread's fours to the next.
  static constexpr u32 M_STEP = WARP_TILED ? 16 : BM / (T / 4),
                       N_STEP = WARP_TILED ? 32 : BN / (T / 4);

  struct alignas(16) Tiles {
    // The padding spreads a transposing store over the banks, and keeps rows aligned.
    float a[2][BK][BM + 4], b[2][BK][BN + 4];
  };

  template <u32 WIDTH>
  DEVICE static void store_down(float (&tile)[BK][WIDTH], u32 k, u32 column, float4 value) {
    tile[k][column] = value.x;
    tile[k + 1][column] = value.y;
    tile[k + 2][column] = value.z;
    tile[k + 3][column] = value.w;
  }

  template <class Pass>
  DEVICE static void stage(const Fetched<Pass, BM, BN, BK, THREADS>& next, Tiles& tiles, u32 side) {
#pragma unroll
    for (u32 i = 0; i < next.A_FOURS; ++i) {
      store_down(tiles.a[side], next.a_k(), next.a_m(i), next.a[i]);
    }
#pragma unroll
    for (u32 i = 0; i < next.B_FOURS; ++i) {
      if constexpr (Pass::ROWS_IN_K) {
        store_down(tiles.b[side], next.b_k(i), next.b_n(i), next.b[i]);
      } else {
        store4(&tiles.b[side][next.b_k(i)][next.b_n(i)], next.b[i]);
      }
    }
  }

  template <u32 COUNT>
  DEVICE static void read_fours(float (&to)[COUNT], const float* from, u32 stride) {
#pragma unroll
    for (u32 i = 0; i < COUNT / 4; ++i) {
      const float4 four = load4(from + i * stride);
      to[4 * i] = four.x;
      to[4 * i + 1] = four.y;
      to[4 * i + 2] = four.z;
      to[4 * i + 3] = four.w;
    }
  }

  template <class Pass>
  DEVICE static void gemm(const GemmArgs& a) {
    const Part<Pass, BM, BN> part(a);
    u32 my_m = threadIdx.x / (BN / T) * 4, my_n = threadIdx.x % (BN / T) * 4;
    if constexpr (WARP_TILED) {
      constexpr u32 ACROSS = BN / (8 * T);
      const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
      my_m = warp / ACROSS * 4 * TM + lane / 8 * 4, my_n = warp % ACROSS * 8 * T + lane % 8 * 4;
    }
    Tiles& tiles = block_shared<Tiles>();
    Fetched<Pass, BM, BN, BK, THREADS> next;
    next.load(part, part.k_begin);
    float sum[TM][T] = {};
    for (u32 k0 = part.k_begin, side = 0; k0 < part.k_end; k0 += BK, side ^= 1) {
      stage(next, tiles, side);
      __syncthreads();
      if (k0 + BK < part.k_end) next.load(part, k0 + BK);
#pragma unroll
      for (u32 k = 0; k < BK; ++k) {
        float left[TM], right[T];
        read_fours(left, &tiles.a[side][k][my_m], M_STEP);
        read_fours(right, &tiles.b[side][k][my_n], N_STEP);
#pragma unroll
        for (u32 i = 0; i < TM; ++i) {
#pragma unroll
          for (u32 j = 0; j < T; ++j) sum[i][j] = fmaf(left[i], right[j], sum[i][j]);
        }
      }
    }
#pragma unroll
    for (u32 i = 0; i < TM; ++i) {
#pragma unroll
      for (u32 j = 0; j < T; j += 4) {
        part.write(my_m + i / 4 * M_STEP + i % 4, my_n + j / 4 * N_STEP,
                   make_float4(sum[i][j], sum[i][j + 1], sum[i][j + 2], sum[i][j + 3]));
      }
    }
  }
};
