// The fused MLP sweep on tensor cores. A thread block trains one model for many steps, and reads
// its shape from a table. Each layer has three products, on the bf16 planes of planes.cuh:
//
//   y  = x w + b, then ReLU unless the layer is last    x and dx are [row][input]
//   dx = dy w' where x is above 0                       y and dy are [row][unit]
//   dw = x' dy, and db is the sum of dy's rows          w and dw are [input][unit]
//
// Shared memory holds the planes of w, and of x, y and dy for one turn of 64, 32 or 16 rows; and in
// f32 the biases and the logits. The f32 parameters and Adam's moments stay in global memory, where
// each step reads and writes them once. That leaves room for two blocks on a multiprocessor.
//
// A matrix is padded with zeros to whole tiles of 16 x 16, which are in row-major order. So are the
// values in a plane of a tile, but rows 4 to 7 and 12 to 15 have their halves swapped, which puts
// eight rows in different banks. `ldmatrix` reads a tile either way round.
//
//   inputs     four threads load a row, a turn ahead, and split it
//   y and dx   a warp keeps to 16 rows, and takes their tiles in turn with the other warps that do
//   the loss   as in net_sweep.cuh
//   dw         the tiles of all layers are dealt to the warps. A lane steps the eight weights whose
//              gradients it holds, and splits them. The first tile of 16 units also has their
//              biases.
//
// Lane l of a warp has g = l / 4 and t = l % 4.
#include "args/mlp_sweep.cuh"
#include "net_sweep.cuh"
#include "planes.cuh"

#if __CUDA_ARCH__ >= 800
constexpr u32 WARPS = THREADS / WARP;
// A thread holds its part of this many tiles of the next turn's inputs.
constexpr u32 PREFETCHED = 4;

struct alignas(16) Notes {
  TensorModel model;
  Rate rate;  // of this turn's batch
  u16 answers[ROWS];
  float totals[ROWS];  // the losses so far, by the row of a turn
};

static_assert(sizeof(Notes) <= 1024, "the host reserves no more static shared memory");

// Where a value lies in a plane of a tile.
DEVICE u32 offset_in_tile(u32 row, u32 column) { return (32 * row + 2 * column) ^ (row & 4) * 4; }

// NaN gets through, and -0 becomes 0.
DEVICE float relu(float z) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(z));
  return z;
}

// A weight or a bias, and Adam's moments of it.
struct Parameter {
  float value, first, second;
};

template <u32 PLANES>
struct Trainer {
  static constexpr u32 TILE_BYTES = PLANES * PLANE_BYTES;

  Notes& notes = block_shared<Notes>();
  const TensorModel& m = notes.model;
  const Training& training = m.training;
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, g = lane / 4, t = lane % 4;

  // Loads the tile at `start`, and at each further call the one that is `step` tiles on. `mma`
  // takes the four 8 x 8 matrices of A column by column, and those of B row by row of its
  // transpose.
  template <bool TRANSPOSED, bool BY_COLUMNS>
  DEVICE auto tiles(u32 start, u32 step) const {
    const u32 in_tile = BY_COLUMNS ? offset_in_tile(lane % 16, lane / 16 * 8)
                                   : offset_in_tile(lane % 8 + lane / 16 * 8, lane & 8);
    return [address = shared_address(dynamic_shared()) + in_tile + start, step](u32) mutable {
      const auto fragment = load_fragment<PLANES, PLANE_BYTES, TRANSPOSED>(address);
      address += step * TILE_BYTES;
      return fragment;
    };
  }
  // The operands of a product, from a row of a matrix's tiles or from a column of them.
  DEVICE auto a_along_row(u32 start) const { return tiles<false, true>(start, 1); }
  DEVICE auto b_along_row(u32 start) const { return tiles<false, false>(start, 1); }
  DEVICE auto a_down_column(u32 start, u32 across) const {
    return tiles<true, false>(start, across);
  }
  DEVICE auto b_down_column(u32 start, u32 across) const {
    return tiles<true, true>(start, across);
  }

  DEVICE void store_tile(u32 start, const Accumulator& tile) const {
#pragma unroll
    for (u32 p = 0; p < 4; ++p) {
      u32 planes[PLANES];
      split_pair(tile.pairs[p].x, tile.pairs[p].y, planes);
      u32* to = shared_at<u32>(start + offset_in_tile(g, 2 * t + p / 2 * 8)) + p % 2 * 64;
#pragma unroll
      for (u32 i = 0; i < PLANES; ++i) to[i * PLANE_BYTES / 4] = planes[i];
    }
  }

  // This thread's quad of each tile, from tile `start` on.
  DEVICE void load_inputs(u32 row, u32 start, float4 (&quads)[PREFETCHED]) const {
    const u32 pitch = training.inputs.pitch, column = TILE * start + 4 * t;
    const float4* from =
        reinterpret_cast<const float4*>(training.inputs.words + u64(row) * pitch + column);
    const u32 end = row == NO_ROW ? 0 : pitch;
#pragma unroll
    for (u32 i = 0; i < PREFETCHED; ++i) {
      quads[i] = column + TILE * i < end ? __ldg(from + 4 * i) : float4{};
    }
  }

  // `quads` are the row's first, and the rest are loaded here.
  DEVICE void store_inputs(uint2 sample, u32 rows, float4 (&quads)[PREFETCHED]) const {
    const u32 r = threadIdx.x / 4, across = m.layers[0].in_tiles;
    if (r >= rows) return;
    if (t == 0) notes.answers[r] = sample.y;
    uint2* to = shared_at<uint2>(r / TILE * across * TILE_BYTES + offset_in_tile(r % TILE, 4 * t));
#pragma unroll 1
    for (u32 tile = 0; tile < across; tile += PREFETCHED, to += PREFETCHED * TILE_BYTES / 8) {
      if (tile > 0) load_inputs(sample.x, tile, quads);
#pragma unroll
      for (u32 i = 0; i < PREFETCHED; ++i) {
        if (tile + i >= across) break;
        u32 left[PLANES], right[PLANES];
        split_pair(quads[i].x, quads[i].y, left), split_pair(quads[i].z, quads[i].w, right);
#pragma unroll
        for (u32 j = 0; j < PLANES; ++j)
          to[(i * PLANES + j) * PLANE_BYTES / 8] = {left[j], right[j]};
      }
    }
  }

  // This warp's share of y or dx: a row of tiles, and in it every `step`-th tile from `first` on.
  struct Share {
    u32 row, first, step;
  };
  DEVICE Share share_of(u32 rows) const {
    const u32 shift = rows / 32;  // the logarithm of 4, 2 or 1 tiles
    return {warp & ((1 << shift) - 1), warp >> shift, WARPS >> shift};
  }

  DEVICE void forward(const TensorLayer layer, Share share) const {
    const u32 x = layer.x + share.row * layer.in_tiles * TILE_BYTES;
#pragma unroll 1
    for (u32 n = share.first; n < layer.out_tiles; n += share.step) {
      const u32 unit = TILE * n + 2 * t;
      const float2* b = shared_at<float2>(layer.b + 4 * unit);
      Accumulator y =
          tile_product<PLANES>({b[0], b[0], b[4], b[4]}, layer.in_tiles, a_along_row(x),
                               b_down_column(layer.w + n * TILE_BYTES, layer.out_tiles));
      if (layer.logit_pitch) {
        float* to = shared_at<float>(layer.y) + (TILE * share.row + g) * layer.logit_pitch + unit;
#pragma unroll
        for (u32 p = 0; p < 4; ++p) {
          if (unit + p / 2 * 8 >= layer.logit_pitch) break;
          *reinterpret_cast<float2*>(to + p % 2 * 8 * layer.logit_pitch + p / 2 * 8) = y.pairs[p];
        }
      } else {
#pragma unroll
        for (float2& pair : y.pairs) pair = {relu(pair.x), relu(pair.y)};
        store_tile(layer.y + (share.row * layer.out_tiles + n) * TILE_BYTES, y);
      }
    }
  }

  DEVICE void input_gradient(const TensorLayer layer, Share share) const {
    const u32 dy = layer.dy + share.row * layer.out_tiles * TILE_BYTES;
#pragma unroll 1
    for (u32 n = share.first; n < layer.in_tiles; n += share.step) {
      const u32 tile = (share.row * layer.in_tiles + n) * TILE_BYTES;
      Accumulator dx =
          tile_product<PLANES>({}, layer.out_tiles, a_along_row(dy),
                               b_along_row(layer.w + n * layer.out_tiles * TILE_BYTES));
      // x is never negative, and its first plane is 0 only where it is.
      const uint4 x = ldmatrix<0>(shared_address(dynamic_shared()) + layer.x + tile +
                                  offset_in_tile(lane % 16, lane / 16 * 8));
      const u32 pairs[4] = {x.x, x.y, x.z, x.w};
#pragma unroll
      for (u32 p = 0; p < 4; ++p) {
        if (pairs[p] << 16 == 0) dx.pairs[p].x = 0.0f;
        if (pairs[p] <= 0xffff) dx.pairs[p].y = 0.0f;
      }
      store_tile(layer.dx + tile, dx);
    }
  }

  // The last layers, as `Losses` sees them.
  struct Outputs {
    Notes& notes;
    const u16* answers = notes.answers;

    DEVICE const TensorLayer& layer(u32 net) const {
      return notes.model.layers[last_layer(notes.model.training, net)];
    }
    DEVICE u32 classes() const { return layer(0).outputs; }
    DEVICE float* logits(u32 net, u32 r) const {
      return shared_at<float>(layer(net).y) + r * layer(net).logit_pitch;
    }
    DEVICE void set_gradient(u32 net, u32 r, u32 column, float value) const {
      const u32 tile = r / TILE * layer(net).out_tiles + column / TILE;
      u16* to = shared_at<u16>(layer(net).dy + tile * TILE_BYTES +
                               offset_in_tile(r % TILE, column % TILE));
      u32 planes[PLANES];
      split_pair(value, 0.0f, planes);
#pragma unroll
      for (u32 i = 0; i < PLANES; ++i) to[i * PLANE_BYTES / 2] = planes[i];
    }
    DEVICE void add_loss(u32 r, float loss) const { notes.totals[r] += loss; }
  };

  // A tile of a layer's w, and this lane's parameters in it.
  struct WeightTile {
    u32 in_tiles, out_tiles;
    u32 x, dy, w;       // where its columns of x and dy start in shared memory, and where it does
    u32 index, inputs;  // of the lane's first weight, and from a unit's to the next's
    int inputs_left, units_left;  // in the layer, from that weight's on
    bool has_biases, is_bias_lane;
    u32 bias_index, b;

    // Calls visit(i, index) for each weight that is not padding. It is value i of an Accumulator,
    // and is at `index` among the parameters.
    template <class Visit>
    DEVICE void for_weights(Visit visit) const {
      if (inputs_left <= 0) return;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int unit = j / 2 * 8 + j % 2, i = j / 2 * 4 + j % 2;
        if (unit >= units_left) break;
        const u64 first = index + unit * inputs;
        visit(i, first);
        if (inputs_left > 8) visit(i + 2, first + 8);
      }
    }
  };

  DEVICE WeightTile weight_tile(u32 number) const {
    const TensorLayer* found = m.layers;
    u32 in_layer = number;
    for (u32 tiles; in_layer >= (tiles = found->tiles); ++found) in_layer -= tiles;
    const TensorLayer layer = *found;
    const u32 row = in_layer / layer.out_tiles, column = in_layer - row * layer.out_tiles;
    const u32 input = TILE * row + g, unit = TILE * column + 2 * t;
    const u32 bias_unit = TILE * column + g + 8 * t;
    return {layer.in_tiles,
            layer.out_tiles,
            layer.x + row * TILE_BYTES,
            layer.dy + column * TILE_BYTES,
            layer.w + in_layer * TILE_BYTES,
            layer.weights + unit * layer.inputs + input,
            layer.inputs,
            int(layer.inputs - input),
            int(layer.outputs - unit),
            row == 0,
            row == 0 && t < 2 && bias_unit < layer.outputs,
            layer.bias + bias_unit,
            layer.b + 4 * bias_unit};
  }

  // A warp can look up its first tile ahead of time, while it waits for others.
  DEVICE WeightTile first_tile() const { return weight_tile(min(warp, m.tiles - 1)); }

  // Calls visit(number, tile) for each of this warp's tiles.
  template <class Visit>
  DEVICE void for_tiles(WeightTile tile, Visit visit) const {
    const u32 tiles = m.tiles;
    if (warp >= tiles) return;
#pragma unroll 1
    for (u32 number = warp;; tile = weight_tile(number)) {
      visit(number, tile);
      if ((number += WARPS) >= tiles) return;
    }
  }

  DEVICE static float& value(Accumulator& tile, u32 i) {
    return i % 2 ? tile.pairs[i / 2].y : tile.pairs[i / 2].x;
  }

  DEVICE void set_up() const {
    if (threadIdx.x < ROWS) notes.totals[threadIdx.x] = 0.0f;
    // The loss does not write the padding of its gradients.
#pragma unroll 1
    for (u32 net = 0; net < training.nets; ++net) {
      const TensorLayer& layer = m.layers[last_layer(training, net)];
#pragma unroll 1
      for (u32 at = layer.dy + 16 * threadIdx.x; at < layer.y; at += 16 * THREADS) {
        *shared_at<float4>(at) = {};
      }
    }
    const float* const parameters = training.parameters;
    for_tiles(first_tile(), [&](u32, const WeightTile& tile) {
      Accumulator w = {};
      tile.for_weights([&](u32 i, u64 index) { value(w, i) = parameters[index]; });
      const float bias = tile.is_bias_lane ? parameters[tile.bias_index] : 0.0f;
      store_tile(tile.w, w);
      if (tile.has_biases && t < 2) *shared_at<float>(tile.b) = bias;
    });
  }

  // The parameters in global memory.
  template <bool ADAM>
  struct Parameters {
    float* values;
    Optimizer optimizer;
    Rate rate;

    DEVICE Parameter load(u64 index) const {
      if (!ADAM) return {values[index]};
      return {values[index], optimizer.first[index], optimizer.second[index]};
    }
    DEVICE float step(u64 index, Parameter p, float gradient) const {
      if (!ADAM) return values[index] = sgd_step(optimizer, rate, p.value, gradient);
      p.value = adam_step(optimizer, rate, p.value, gradient, p.first, p.second);
      optimizer.first[index] = p.first, optimizer.second[index] = p.second;
      return values[index] = p.value;
    }
  };

  // A lane's part of a tile's dw, and its db.
  struct Gradients {
    Accumulator dw;
    float db;
  };

  // Between the turns of a batch the gradients wait in global memory.
  template <bool BACK>
  DEVICE void transfer(u32 number, Gradients& gradients) const {
    float* const kept = m.gradients + number * TILE_GRADIENTS + lane;
#pragma unroll
    for (u32 i = 0; i < TILE_GRADIENTS / WARP; ++i) {
      float& local = i < 8 ? value(gradients.dw, i) : gradients.db;
      BACK ? kept[i * WARP] = local : local = kept[i * WARP];
    }
  }

  // Both add a turn that has `depth` tiles of rows.
  DEVICE void add_db(const WeightTile& tile, u32 depth, Gradients& sums) const {
    if (!tile.has_biases) return;
    const float2 db = row_sums<PLANES>(depth, a_down_column(tile.dy, tile.out_tiles));
    sums.db += t == 0 ? db.x : db.y;
  }
  DEVICE void add_dw(const WeightTile& tile, u32 depth, Gradients& sums) const {
    sums.dw = tile_product<PLANES>(sums.dw, depth, a_down_column(tile.x, tile.in_tiles),
                                   b_down_column(tile.dy, tile.out_tiles));
  }

  // For any turn of a batch but the last.
  DEVICE void accumulate(const WeightTile& first, u32 depth, bool is_first_turn) const {
    for_tiles(first, [&](u32 number, const WeightTile& tile) {
      Gradients sums = {};
      if (!is_first_turn) transfer<false>(number, sums);
      add_db(tile, depth, sums), add_dw(tile, depth, sums);
      transfer<true>(number, sums);
    });
  }

  // For the last. The parameters are loaded before the products, which hide their latency.
  template <bool ADAM>
  DEVICE void update(const WeightTile& first, u32 depth, bool is_first_turn) const {
    for_tiles(first, [&](u32 number, const WeightTile& tile) {
      Parameters<ADAM> parameters = {training.parameters, training.optimizer, notes.rate};
      Parameter weights[8] = {}, bias = {};
      if (tile.is_bias_lane) bias = parameters.load(tile.bias_index);
      tile.for_weights([&](u32 i, u64 index) { weights[i] = parameters.load(index); });
      Gradients sums = {};
      if (!is_first_turn) transfer<false>(number, sums);
      add_db(tile, depth, sums);
      if (tile.is_bias_lane)
        *shared_at<float>(tile.b) = parameters.step(tile.bias_index, bias, sums.db);
      add_dw(tile, depth, sums);
      // These are read again, since the addresses would spill if they were kept through the
      // product.
      parameters = {training.parameters, training.optimizer, notes.rate};
      tile.for_weights([&](u32 i, u64 index) {
        weights[i].value = parameters.step(index, weights[i], value(sums.dw, i));
      });
      Accumulator w;
#pragma unroll
      for (u32 i = 0; i < 8; ++i) value(w, i) = weights[i].value;
      store_tile(tile.w, w);
    });
  }

  DEVICE void run(const SweepArgs<TensorModel>& a) const {
    static_assert(sizeof(TensorModel) / 4 <= THREADS);
    if (threadIdx.x < sizeof(TensorModel) / 4) {
      const u32* model = reinterpret_cast<const u32*>(a.models + blockIdx.x);
      reinterpret_cast<u32*>(&notes.model)[threadIdx.x] = model[threadIdx.x];
    }
    __syncthreads();
    const Schedule schedule = {a.end, a.batch, m.rows, takes_two_passes(training)};
    const Share share = share_of(schedule.rows);
    Cursor at = schedule.first_of(a.start);
    // A row is loaded a turn before its own, and its sample a turn before that.
    uint2 sample = schedule.row_and_answer(training, at);
    uint2 coming = schedule.row_and_answer(training, schedule.after(at));
    float4 quads[PREFETCHED];
    load_inputs(sample.x, 0, quads);
    set_up();
    float2 terms = {};
    while (true) {
      store_inputs(sample, schedule.rows, quads);
      const Cursor next = schedule.after(at);
      if (next.start < a.end) {
        sample = coming;
        load_inputs(sample.x, 0, quads);
        coming = schedule.row_and_answer(training, schedule.after(next));
      }
      const Knob knob = *training.knob;
      const Rate rate = training.rates[at.batch_start / a.batch];
      const u32 left = schedule.rows_left(at), layers = training.layer_count;
      const u32 depth = (min(left, schedule.rows) + TILE - 1) / TILE;
      __syncthreads();
#pragma unroll 1
      for (u32 l = 0; l < layers; ++l) {
        if (share.row < depth) forward(m.layers[l], share);
        __syncthreads();
      }
      Losses<Outputs, Loss<0, Approximate>>{training, knob, schedule, at, {notes}, a.traced_room}
          .run(terms);
      if (threadIdx.x == 0) notes.rate = rate;
      const WeightTile tile = first_tile();
      __syncthreads();
      if (!at.for_means) {
#pragma unroll 1
        for (u32 l = layers - 1; l > 0; --l) {
          if (!m.layers[l].dx) continue;
          if (share.row < depth) input_gradient(m.layers[l], share);
          __syncthreads();
        }
        const bool is_first_turn = at.start == at.batch_start;
        if (left > schedule.rows) {
          accumulate(tile, depth, is_first_turn);
        } else if (training.optimizer.first) {
          update<true>(tile, depth, is_first_turn);
        } else {
          update<false>(tile, depth, is_first_turn);
        }
        if (next.start >= a.end) break;
        __syncthreads();
      }
      at = next;
    }
    if (warp == WARPS - 1) {
      const float total = warp_sum(notes.totals[lane] + notes.totals[lane + WARP]);
      if (lane == 0) *training.total += total;
    }
  }
};

KERNEL(THREADS, 2) mlp_sweep_tensor_3(SweepArgs<TensorModel> a) { Trainer<3>{}.run(a); }
KERNEL(THREADS, 2) mlp_sweep_tensor_2(SweepArgs<TensorModel> a) { Trainer<2>{}.run(a); }
KERNEL(THREADS, 2) mlp_sweep_tensor_1(SweepArgs<TensorModel> a) { Trainer<1>{}.run(a); }
#endif
