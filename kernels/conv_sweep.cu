// The fused convolutional sweep on tensor cores. A thread block trains one model for many steps,
// and reads its shape from a table. A position is a place of the window in one row of the batch,
// and a tap is a channel at a place in the window. A linear layer's window is its whole input. Each
// layer has three implicit products, on the bf16 planes of planes.cuh:
//
//   z[position][unit]  = b + sum over taps of x[position + tap] w[tap][unit]
//   dw[tap][unit]      = sum over positions of x[position + tap] dz[position][unit]
//   dx[pixel][channel] = sum over the window and the units of dz[pixel - tap][unit] w[tap][unit]
//
// y is z after ReLU and pooling, and is the next layer's x. dx is 0 where x is, and overwrites it,
// so y becomes dy. dz is dy at the pooling's winners. db is the row of dw for an x of ones.
//
// Shared memory holds a turn of as many rows as fit. Channels come in vectors of eight, each plane
// of which is a row for `ldmatrix`. An address is the sum of two entries of the host's tables, one
// for the position and one for the tap. Positions go pixel by pixel, each with all of the turn's
// rows, so eight of them lie in different banks whatever the stride. Rows past the batch's end have
// no gradient.
//
//   inputs    [row][channel][pixel], in f32. They have too few channels to fill a vector, so a
//             first layer gathers single taps, and splits them in registers.
//   y, dz     [vector of channels][pixel][row]
//   winners   [vector of channels][position], with 16 bits for a channel. Bit c is set if corner c
//             is the first largest of its square, and above 0. Under a mean there is one corner.
//   floats    [position][unit]
//   w         [vector of channels][place in the window][unit]
//
// The f32 parameters, Adam's moments and the batch's gradients stay in global memory.
//
//   inputs    a thread takes a pixel of every row
//   z and dx  a warp takes 16 positions by 8 or 16 channels. A square's corners follow each other
//             in the same lanes, which so pool them.
//   the loss  as in net_sweep.cuh
//   dw        a warp takes 16 taps by 8 or 16 units. Where such tiles are few, several warps split
//             the positions, and each keeps its own sum.
//   update    a thread takes a parameter, adds those sums in order, steps it and splits it
//
// Lane l of a warp has g = l / 4 and t = l % 4.
#include "args/conv_sweep.cuh"
#include "net_sweep.cuh"
#include "planes.cuh"

#if __CUDA_ARCH__ >= 800
constexpr u32 THREADS = CONV_WARPS * WARP;
constexpr u32 INPUTS = (sizeof(ConvNotes) + 15) / 16 * 16;
constexpr u32 ZEROS = offsetof(ConvNotes, zeros), ONES = offsetof(ConvNotes, ones);
constexpr u32 ONE = offsetof(ConvNotes, one);

template <u32 N>
struct Count {
  static constexpr u32 value = N;
};

DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The compiler cannot move this out of a loop, nor what depends on it. Each product has a `Trainer`
// of its own, since the lanes' offsets for all of them would spill.
DEVICE u32 thread_in_block() {
  u32 thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(thread < THREADS);
  return thread;
}

// All ones in each half of a pair of winners that names this corner.
DEVICE u32 winner_mask(u32 pair, u32 corner) { return (pair >> corner & 0x10001) * 0xffff; }

template <u32 PLANES>
struct Trainer {
  static constexpr u32 VECTOR_BYTES = (PLANES | 1) * VECTOR_PLANE;
  // A vector of taps for a vector of units.
  static constexpr u32 BLOCK_BYTES = VECTOR * VECTOR_BYTES;
  using A = Fragment<PLANES>;
  using B = NarrowFragment<PLANES>;
  using Sum = NarrowAccumulator<PLANES>;

  ConvNotes& notes = *shared_at<ConvNotes>(0);
  const ConvModel& m = notes.model;
  const Training& training = m.training;
  const u32 thread = thread_in_block();
  const u32 lane = thread % WARP, warp = thread / WARP, g = lane / 4, t = lane % 4;
  const u32 base = shared_address(dynamic_shared());

  template <class T = u32>
  DEVICE static T entry(u32 table, u32 index) {
    return *shared_at<T>(table + index * u32(sizeof(T)));
  }
  template <bool TRANSPOSED>
  DEVICE A load_a(u32 at) const {
    return load_fragment<PLANES, VECTOR_PLANE, TRANSPOSED>(base + at);
  }
  template <bool TRANSPOSED>
  DEVICE B load_b(u32 at) const {
    return load_narrow_fragment<PLANES, VECTOR_PLANE, TRANSPOSED>(base + at);
  }

  // An A of floats. `columns` is a table of 16, and place(half, column) says where the value of row
  // g + 8 * half is.
  template <class Place>
  DEVICE A gather_a(u32 columns, Place place) const {
    u32 pairs[4][PLANES];
#pragma unroll
    for (u32 p = 0; p < 4; ++p) {
      const uint2 column = entry<uint2>(columns, t + p / 2 * 4);
      split_pair(*shared_at<float>(place(p % 2, column.x)),
                 *shared_at<float>(place(p % 2, column.y)), pairs[p]);
    }
    A a;
#pragma unroll
    for (u32 i = 0; i < PLANES; ++i)
      a.planes[i] = {pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]};
    return a;
  }

  DEVICE static void store_pair(u32 at, float low, float high) {
    u32 planes[PLANES];
    split_pair(low, high, planes);
#pragma unroll
    for (u32 i = 0; i < PLANES; ++i) *shared_at<u32>(at + i * VECTOR_PLANE) = planes[i];
  }
  DEVICE static void store_value(u32 at, float value) {
    u32 planes[PLANES];
    split_pair(value, 0.0f, planes);
#pragma unroll
    for (u32 i = 0; i < PLANES; ++i) *shared_at<u16>(at + i * VECTOR_PLANE) = planes[i];
  }

  // Deals a product's tiles to the warps. visit(count, tile, vector) takes one or two vectors of
  // columns.
  template <class Visit>
  DEVICE void for_tiles(u32 tiles, u32 vectors, Visit visit) const {
    u32 tile = warp, vector = 0;
#pragma unroll 1
    for (; vector + 1 < vectors; vector += 2, tile -= tiles) {
#pragma unroll 1
      for (; tile < tiles; tile += CONV_WARPS) visit(Count<2>{}, tile, vector);
    }
    if (vector == vectors) return;
#pragma unroll 1
    for (; tile < tiles; tile += CONV_WARPS) visit(Count<1>{}, tile, vector);
  }

  DEVICE static u32 to_corner(const ConvLayer& layer, u32 corner) {
    return corner % 2 * layer.x_across + corner / 2 * layer.x_down;
  }
  // The pixel of y that a position goes into.
  DEVICE u32 pixel_of(const ConvLayer& layer, u32 position) const {
    return layer.mean_pixels ? position % m.rows : position;
  }

  DEVICE void load_inputs(u32 rows) const {
    constexpr u32 AT_ONCE = 4;
    const Inputs inputs = training.inputs;
    const u32 height = m.height, width = m.width, pitch = m.input_pitch;
    const float scale = m.scale, shift = m.shift;
    if (threadIdx.x < rows) notes.answers[threadIdx.x] = notes.samples[threadIdx.x].answer;
#pragma unroll 1
    for (u32 feature = threadIdx.x; feature < inputs.width; feature += THREADS) {
      const u32 line = feature / width, channel = line / height;
      const u32 y = line - channel * height, x = feature - line * width;
#pragma unroll 1
      for (u32 first = 0; first < rows; first += AT_ONCE) {
        float values[AT_ONCE];
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) {
          if (first + i >= rows) break;
          const Sample& sample = notes.samples[first + i];
          values[i] = sample.view ? inputs.pixel(sample, channel, y, x, height, width)
                                  : inputs.at(sample.row, feature);
        }
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) {
          if (first + i >= rows) break;
          *shared_at<float>(INPUTS + 4 * ((first + i) * pitch + feature)) =
              fmaf(values[i], scale, shift);
        }
      }
    }
  }

  template <bool FIRST>
  DEVICE void forward(const ConvLayer layer) const {
    const u32 positions = layer.positions;
    const float floor = layer.is_last ? -INFINITY : 0.0f;
    for_tiles(
        (positions + TILE - 1) / TILE, layer.out_vectors, [&](auto count, u32 tile, u32 vector) {
          constexpr u32 N = decltype(count)::value;
          const u32 windows[2] = {
              layer.x + entry(layer.windows, TILE * tile + (FIRST ? g : lane % 16)),
              FIRST ? layer.x + entry(layer.windows, TILE * tile + g + 8) : 0};
          const u32 first_w = layer.w + (lane / 8 % 2 * layer.out_vectors + vector) * BLOCK_BYTES +
                              lane % 8 * VECTOR_BYTES;
          float best[N][4];
          u32 winners[N][4] = {};
#pragma unroll
          for (u32 i = 0; i < 4 * N; ++i) best[i / 4][i % 4] = floor;
          for_each_below(layer.corners, [&](u32 corner) {
            const u32 x[2] = {windows[0] + to_corner(layer, corner),
                              windows[1] + to_corner(layer, corner)};
            Sum sums[N] = {};
#pragma unroll
            for (u32 n = 0; n < N; ++n) {
              const float2 b = entry<float2>(layer.b, 4 * (vector + n) + t);
              sums[n].sums[0] = {b.x, b.y, b.x, b.y};
            }
            u32 w = first_w, taps = layer.taps + (FIRST ? 0 : lane / 16 * 4);
            for_each_below(layer.depth, [&](u32) {
              const A a = FIRST ? gather_a(taps, [&](u32 half, u32 tap) { return x[half] + tap; })
                                : load_a<false>(x[0] + entry(taps, 0));
#pragma unroll
              for (u32 n = 0; n < N; ++n)
                sums[n].add_product(a, load_b<false>(w + n * BLOCK_BYTES));
              w += 2 * layer.out_vectors * BLOCK_BYTES, taps += FIRST ? 4 * TILE : 8;
            });
#pragma unroll
            for (u32 n = 0; n < N; ++n) {
              const float4 total = sums[n].total();
              const float z[4] = {total.x, total.y, total.z, total.w};
#pragma unroll
              for (u32 i = 0; i < 4; ++i) {
                if (z[i] > best[n][i]) winners[n][i] = 1 << corner;
                best[n][i] = max_or_nan(best[n][i], z[i]);
              }
            }
          });
#pragma unroll
          for (u32 half = 0; half < 2; ++half) {
            const u32 position = TILE * tile + g + 8 * half;
            if (position >= positions) break;
#pragma unroll
            for (u32 n = 0; n < N; ++n) {
              const float low = best[n][2 * half], high = best[n][2 * half + 1];
              if (layer.floats) {
                *shared_at<float2>(layer.floats +
                                   4 * VECTOR * (position * layer.out_vectors + vector + n) +
                                   8 * t) = {low, high};
              } else {
                store_pair(layer.y + (vector + n) * layer.y_pitch + position * VECTOR_BYTES + 4 * t,
                           low, high);
              }
              if (!layer.winners) continue;
              *shared_at<u32>(layer.winners + (vector + n) * layer.winners_pitch +
                              position * VECTOR_PLANE + 4 * t) =
                  winners[n][2 * half] | winners[n][2 * half + 1] << 16;
            }
          }
        });
  }

  // `count` is at least 1.
  template <class Visit>
  DEVICE static void for_each_below(u32 count, Visit visit) {
    u32 i = 0;
#pragma unroll 1
    do visit(i);
    while (++i < count);
  }

  // A thread takes a channel of a row.
  DEVICE void average(const ConvLayer layer) const {
    const u32 channels = VECTOR * layer.out_vectors, means = m.rows * channels;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < means; i += THREADS) {
      const u32 r = i / channels, channel = i - r * channels;
      float sum = 0.0f;
#pragma unroll 4
      for (u32 pixel = 0; pixel < layer.mean_pixels; ++pixel)
        sum += entry<float>(layer.floats, pixel * means + i);
      store_value(place_in_y(layer, r, channel), sum / layer.mean_pixels);
    }
  }

  DEVICE static u32 place_in_y(const ConvLayer& layer, u32 pixel, u32 channel) {
    return layer.y + channel / VECTOR * layer.y_pitch + pixel * VECTOR_BYTES + channel % VECTOR * 2;
  }

  // Spreads dy over dz, which only dx reads. Eight threads take a corner of eight positions.
  DEVICE void unpool(const ConvLayer layer) const {
    const u32 shift = layer.corners / 2;  // the logarithm of 4, 2 or 1
#pragma unroll 1
    for (u32 i = threadIdx.x; i < round_up(layer.positions, 8) << shift; i += THREADS) {
      const u32 corner = i / 8 & (layer.corners - 1);
      const u32 position = (i / 8 >> shift) * 8 + i % 8;
      if (position >= layer.positions) break;
      const u32 from = layer.y + pixel_of(layer, position) * VECTOR_BYTES;
      const u32 to = layer.dz + entry(layer.squares, position) + corner % 2 * layer.dz_across +
                     corner / 2 * layer.dz_down;
      for_each_below(layer.out_vectors, [&](u32 vector) {
        const uint4 won = entry<uint4>(layer.winners + vector * layer.winners_pitch, position);
#pragma unroll
        for (u32 plane = 0; plane < PLANES; ++plane) {
          const uint4 dy = entry<uint4>(from + vector * layer.y_pitch, plane);
          shared_at<uint4>(to + vector * layer.dz_pitch)[plane] = {
              dy.x & winner_mask(won.x, corner), dy.y & winner_mask(won.y, corner),
              dy.z & winner_mask(won.z, corner), dy.w & winner_mask(won.w, corner)};
        }
      });
    }
  }

  // The positions that pad the last tile have a dz of zeros, and the x of the first position.
  template <bool FIRST>
  DEVICE void weight_gradient(const ConvLayer layer, bool is_first_turn) const {
    const u32 positions = layer.positions, splits = 1 << layer.split_shift;
    const u32 pitch = TILE * layer.dw_tiles();
    for_tiles(layer.dw_tiles() << layer.split_shift, layer.out_vectors,
              [&](auto count, u32 number, u32 vector) {
                constexpr u32 N = decltype(count)::value;
                const u32 tile = number >> layer.split_shift, split = number & (splits - 1);
                float* const kept =
                    m.gradients + (layer.gradients +
                                   (VECTOR * (split * layer.out_vectors + vector) + 2 * t) * pitch +
                                   TILE * tile + g);
                const auto kept_at = [&](u32 n, u32 i) -> float& {
                  return kept[(VECTOR * n + i % 2) * pitch + i / 2 * 8];
                };
                float before[N][4] = {};
                if (!is_first_turn) {
#pragma unroll
                  for (u32 i = 0; i < 4 * N; ++i) before[i / 4][i % 4] = kept_at(i / 4, i % 4);
                }
                // From the bias's row on, x is 1 wherever the window is.
                u32 taps[2], moves[2];
#pragma unroll
                for (u32 half = 0; half < (FIRST ? 2 : 1); ++half) {
                  const u32 row = TILE * tile + (FIRST ? g + 8 * half : lane & 8);
                  moves[half] = row < layer.bias_row;
                  taps[half] = moves[half] ? layer.x + entry(layer.taps, FIRST ? row : row / VECTOR)
                               : FIRST     ? ONE
                                           : ONES;
                }
                Sum sums[N] = {};
#pragma unroll 1
                for (u32 start = TILE * split; start < positions; start += TILE * splits) {
                  const u32 position = start + lane % 16, windows = layer.windows + 4 * start;
                  const bool is_real = position < positions;
                  const auto x_at = [&](u32 offset) {
                    if constexpr (FIRST) {
                      return gather_a(windows, [&](u32 half, u32 column) {
                        return (column + offset) * moves[half] + taps[half];
                      });
                    } else {
                      const u32 window = entry(windows, lane % 8 + lane / 16 * 8);
                      return load_a<true>((window + offset) * moves[0] + taps[0]);
                    }
                  };
                  B dy[N];
#pragma unroll
                  for (u32 n = 0; n < N; ++n) {
                    const u32 at = layer.y + (vector + n) * layer.y_pitch +
                                   pixel_of(layer, position) * VECTOR_BYTES;
                    dy[n] = load_b<true>(is_real ? at : ZEROS);
                  }
                  if (!layer.winners) {
                    const A a = x_at(0);
#pragma unroll
                    for (u32 n = 0; n < N; ++n) sums[n].add_product(a, dy[n]);
                    continue;
                  }
                  uint2 won[N];
#pragma unroll
                  for (u32 n = 0; n < N; ++n) {
                    const u32 at = layer.winners + (vector + n) * layer.winners_pitch +
                                   position * VECTOR_PLANE;
                    won[n] = ldmatrix_x2<true>(base + (is_real ? at : ZEROS));
                  }
                  for_each_below(layer.corners, [&](u32 corner) {
                    const A a = x_at(to_corner(layer, corner));
#pragma unroll
                    for (u32 n = 0; n < N; ++n) {
                      B dz = dy[n];
#pragma unroll
                      for (uint2& plane : dz.planes) {
                        plane.x &= winner_mask(won[n].x, corner),
                            plane.y &= winner_mask(won[n].y, corner);
                      }
                      sums[n].add_product(a, dz);
                    }
                  });
                }
#pragma unroll
                for (u32 n = 0; n < N; ++n) {
                  const float4 total = sums[n].total();
                  const float dw[4] = {total.x, total.y, total.z, total.w};
#pragma unroll
                  for (u32 i = 0; i < 4; ++i) kept_at(n, i) = before[n][i] + dw[i];
                }
              });
  }

  // An entry of these tables is an offset into dz, and a bit for each line and each column of the
  // window. A tap reaches a pixel if the pixel has both of its bits.
  DEVICE void input_gradient(const ConvLayer layer) const {
    const u32 positions = layer.dx_positions, blocks = layer.window_area * layer.out_vectors;
    for_tiles((positions + TILE - 1) / TILE, layer.dx_vectors,
              [&](auto count, u32 tile, u32 vector) {
                constexpr u32 N = decltype(count)::value;
                const uint2 pixel = entry<uint2>(layer.dx_windows, TILE * tile + lane % 16);
                const u32 dz = layer.dz + pixel.x;
                u32 w = layer.w + vector * blocks * BLOCK_BYTES + lane % 16 * VECTOR_BYTES;
                u32 taps = layer.dx_taps + lane / 16 * 8;
                Sum sums[N] = {};
                for_each_below((blocks + 1) / 2, [&](u32) {
                  const uint2 tap = entry<uint2>(taps, 0);
                  const A a = load_a<false>(tap.y & ~pixel.y ? ZEROS : dz + tap.x);
#pragma unroll
                  for (u32 n = 0; n < N; ++n)
                    sums[n].add_product(a, load_b<true>(w + n * blocks * BLOCK_BYTES));
                  w += 2 * BLOCK_BYTES, taps += 16;
                });
#pragma unroll
                for (u32 n = 0; n < N; ++n) {
                  const float4 dx = scaled(sums[n].total(), layer.dx_scale);
                  const u32 channels =
                      layer.x + entry(layer.taps, (vector + n) * layer.window_area) + 4 * t;
#pragma unroll
                  for (u32 half = 0; half < 2; ++half) {
                    const u32 position = TILE * tile + g + 8 * half,
                              at = channels + position * VECTOR_BYTES;
                    if (position >= positions) break;
                    // x is never negative, and its first plane is 0 only where it is.
                    const u32 x = entry(at, 0);
                    store_pair(at, x & 0x7fff ? (half ? dx.z : dx.x) : 0.0f,
                               x & 0x7fff0000 ? (half ? dx.w : dx.y) : 0.0f);
                  }
                }
              });
  }

  // Puts the parameters in shared memory, and if STEP steps them first.
  template <bool STEP>
  DEVICE void refresh(Rate rate) const {
    float* const parameters = training.parameters;
    const Optimizer optimizer = training.optimizer;
    // A layer starts at the thread after the last of the layer before.
    u32 i = threadIdx.x;
#pragma unroll 1
    for (u32 l = 0; l < training.layer_count; ++l) {
      const ConvLayer layer = m.layers[l];
      const u32 count = layer.outputs * (layer.inputs + 1), units = VECTOR * layer.out_vectors;
#pragma unroll 1
      for (; i < count; i += THREADS) {
        const u32 unit = i / (layer.inputs + 1), input = i - unit * (layer.inputs + 1);
        const u32 area = layer.channel_weights, channel = input / area;
        const u32 tap_vector = channel / VECTOR * area + (input - channel * area);
        const bool is_bias = input == layer.inputs;
        const u32 index = is_bias ? layer.bias + unit : layer.weights + i - unit;
        float value = parameters[index];
        if constexpr (STEP) {
          const u32 pitch = TILE * layer.dw_tiles();
          const u32 row = is_bias ? layer.bias_row : VECTOR * tap_vector + channel % VECTOR;
          const float* kept = m.gradients + (layer.gradients + unit * pitch + row);
          float gradient = 0.0f;
#pragma unroll 4
          for (u32 split = 0; split < 1 << layer.split_shift; ++split)
            gradient += kept[split * units * pitch];
          parameters[index] = value = optimizer.apply(rate, index, value, gradient);
        }
        if (is_bias) {
          shared_at<float>(layer.b)[unit] = value;
        } else {
          store_value(layer.w + (tap_vector * units + unit) * VECTOR_BYTES + channel % VECTOR * 2,
                      value);
        }
      }
      i -= count;
    }
  }

  // The last layers, as `Losses` sees them.
  struct Outputs {
    ConvNotes& notes;
    const u32* answers = notes.answers;

    DEVICE const ConvLayer& layer(u32 net) const {
      return notes.model.layers[last_layer(notes.model.training, net)];
    }
    DEVICE u32 classes() const { return layer(0).outputs; }
    DEVICE float* logits(u32 net, u32 r) const {
      return shared_at<float>(layer(net).floats) + r * VECTOR * layer(net).out_vectors;
    }
    DEVICE void set_gradient(u32 net, u32 r, u32 column, float value) const {
      if (r < notes.model.rows) store_value(place_in_y(layer(net), r, column), value);
    }
    DEVICE void add_loss(u32 r, float loss) const { notes.totals[r] += loss; }
  };

  // All that is padding stays 0 from here on.
  DEVICE void set_up(const ConvModel* model) const {
    constexpr u32 MODEL = offsetof(ConvNotes, model);
#pragma unroll 1
    for (u32 at = 4 * threadIdx.x; at < INPUTS; at += 4 * THREADS) {
      u32 word = at == ONE ? __float_as_uint(1.0f) : at - ONES < VECTOR_PLANE ? 0x3f803f80 : 0;
      if (at - MODEL < sizeof(ConvModel))
        word = reinterpret_cast<const u32*>(model)[(at - MODEL) / 4];
      *shared_at<u32>(at) = word;
    }
    const u32 end = model->bytes;
#pragma unroll 1
    for (u32 at = INPUTS + 16 * threadIdx.x; at < end; at += 16 * THREADS)
      *shared_at<uint4>(at) = {};
    __syncthreads();
#pragma unroll 1
    for (u32 l = 0; l < training.layer_count; ++l) {
      const ConvLayer& layer = m.layers[l];
#pragma unroll 1
      for (u32 i = threadIdx.x; i < (layer.w - layer.windows) / 4; i += THREADS) {
        shared_at<u32>(layer.windows)[i] = m.tables[layer.first_word + i];
      }
    }
    refresh<false>({});
  }

  DEVICE static u32 rows_of(const Schedule& schedule, Cursor at) {
    return min(schedule.rows_left(at), schedule.rows);
  }
  DEVICE Sample sample_of(const Schedule& schedule, Cursor at) const {
    return threadIdx.x < rows_of(schedule, at) ? training.samples[at.start + threadIdx.x]
                                               : Sample{};
  }

  DEVICE void run(const SweepArgs<ConvModel>& a) const {
    set_up(a.models + blockIdx.x);
    const Schedule schedule = {a.end, a.batch, m.rows, takes_two_passes(training)};
    const u32 layers = training.layer_count;
    Cursor at = schedule.first_of(a.start);
    if (threadIdx.x < ROWS) notes.samples[threadIdx.x] = sample_of(schedule, at);
    __syncthreads();
    float2 terms = {};
    while (at.start < a.end) {
      const Cursor next = schedule.after(at);
      const Sample coming = sample_of(schedule, next);
      load_inputs(rows_of(schedule, at));
      __syncthreads();
      if (threadIdx.x < ROWS) notes.samples[threadIdx.x] = coming;
#pragma unroll 1
      for (u32 l = 0; l < layers; ++l) {
        const ConvLayer& layer = m.layers[l];
        layer.is_first ? Trainer{}.forward<true>(layer) : Trainer{}.forward<false>(layer);
        __syncthreads();
        if (!layer.mean_pixels) continue;
        average(layer);
        __syncthreads();
      }
      Losses<Outputs, Loss<0, Approximate>>{training, *training.knob, schedule,
                                            at,       {notes},        a.traced_room}
          .run(terms);
      __syncthreads();
      if (!at.for_means) {
        const bool is_first_turn = at.start == at.batch_start;
#pragma unroll 1
        for (u32 l = layers; l-- > 0;) {
          const ConvLayer& layer = m.layers[l];
          if (layer.is_first) {
            Trainer{}.weight_gradient<true>(layer, is_first_turn);
          } else {
            if (layer.winners) unpool(layer);
            Trainer{}.weight_gradient<false>(layer, is_first_turn);
            __syncthreads();
            Trainer{}.input_gradient(layer);
          }
          __syncthreads();
        }
        if (next.batch_start != at.batch_start)
          refresh<true>(training.rates[at.batch_start / a.batch]);
      }
      at = next;
    }
    if (warp == 0) {
      const float total = warp_sum(notes.totals[lane] + notes.totals[lane + WARP]);
      if (lane == 0) *training.total += total;
    }
  }
};

KERNEL(THREADS, 1) conv_sweep_tensor_3(SweepArgs<ConvModel> a) { Trainer<3>{}.run(a); }
KERNEL(THREADS, 1) conv_sweep_tensor_2(SweepArgs<ConvModel> a) { Trainer<2>{}.run(a); }
KERNEL(THREADS, 1) conv_sweep_tensor_1(SweepArgs<ConvModel> a) { Trainer<1>{}.run(a); }
#endif
