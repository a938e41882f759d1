// The fused MLP sweep. A thread block trains one model for many steps: forward, loss, backward and
// update. It learns the model's shape from a table, so nets of different shapes share a launch.
//
// The model lives in a workspace: its weights, their gradients, Adam's moments, and the activations
// of ROWS rows. One kernel keeps that in shared memory, and the other in global memory. While a
// block works on some rows, cp.async fetches the next.
//
// Every matrix is row-major, in quads of four floats, and padded with zeros. After its values a
// row of activations has the quad (1, 0, 0, 0), and a unit's weights have (bias, 0, 0, 0), so the
// bias's gradient is that of one more weight. A thread takes a tile of up to 4 x 4 of a product,
// and loads whole quads: 8 loads feed 64 multiply-adds.
#include "args/mlp_sweep.cuh"
#include "mma.cuh"
#include "net_sweep.cuh"

// A thread's four rows are this far apart, so that neighbouring lanes take neighbouring rows.
constexpr u32 ROW_STEP = ROWS / 4;
#if __CUDA_ARCH__ >= 800
constexpr bool HAS_CP_ASYNC = true;
#else
constexpr bool HAS_CP_ASYNC = false;
#endif

struct Notes {
  Layer layers[MODEL_LAYERS];
  u32 answers[2][ROWS];
};

DEVICE void unpack(float4 quad, float (&to)[4]) {
  to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
}
DEVICE float4 pack(const float (&v)[4]) { return make_float4(v[0], v[1], v[2], v[3]); }
// NaN gets through.
DEVICE float relu(float z) { return z < 0.0f ? 0.0f : z; }

template <bool SHARED>
struct Trainer {
  const SweepArgs<Model> a;
  const Model m = a.models[blockIdx.x];
  float* const room = SHARED ? reinterpret_cast<float*>(dynamic_shared()) : m.workspace;
  Notes& notes = block_shared<Notes>();
  const Training training = m.training;
  const Knob knob = *training.knob;
  const Schedule schedule = {a.end, a.batch, ROWS, takes_two_passes(training)};

  // Copies the parameters and the moments into the workspace, or back.
  template <bool BACK>
  DEVICE void transfer() const {
    for (u32 l = 0; l < training.layer_count; ++l) {
      const Layer layer = notes.layers[l];
      for (u32 at = threadIdx.x; at < layer.outputs * (layer.inputs + 1); at += THREADS) {
        const u32 unit = at / (layer.inputs + 1), input = at % (layer.inputs + 1);
        const bool bias = input == layer.inputs;
        const u32 outer = bias ? layer.bias + unit : layer.weights + unit * layer.inputs + input;
        float* inner =
            room + layer.w + unit * layer.in_pitch + (bias ? 4 * layer.in_quads() : input);
        const auto copy = [](float& local, float& global) {
          BACK ? global = local : local = global;
        };
        copy(inner[0], training.parameters[outer]);
        if (!training.optimizer.first) continue;
        copy(inner[2 * m.weight_floats], training.optimizer.first[outer]);
        copy(inner[3 * m.weight_floats], training.optimizer.second[outer]);
      }
    }
  }

  DEVICE void set_up() const {
    for (u32 at = 4 * threadIdx.x; at < m.floats; at += 4 * THREADS) store4(room + at, {});
    if (threadIdx.x < training.layer_count) notes.layers[threadIdx.x] = m.layers[threadIdx.x];
    __syncthreads();
    transfer<false>();
    for (u32 l = threadIdx.x / ROWS; l < training.layer_count; l += THREADS / ROWS) {
      const Layer layer = notes.layers[l];
      if (layer.is_first && l > 0) continue;
      float* one = room + layer.x + threadIdx.x % ROWS * layer.in_pitch + 4 * layer.in_quads();
      one[0] = one[layer.is_first ? m.input_floats : 0] = 1.0f;
    }
  }

  DEVICE void fetch(uint2 sample, u32 buffer) const {
    const u32 r = threadIdx.x / 4, first = threadIdx.x % 4 * 4;
    const bool real = sample.x != NO_ROW;
    const float* from = reinterpret_cast<const float*>(training.inputs.words) +
                        u64(real ? sample.x : 0) * training.inputs.pitch + first;
    float* to =
        room + 4 * m.weight_floats + buffer * m.input_floats + r * notes.layers[0].in_pitch + first;
#pragma unroll 1
    for (u32 at = first; at < training.inputs.pitch; at += 16, from += 16, to += 16) {
      if constexpr (SHARED && HAS_CP_ASYNC) {
        cp_async<0>(shared_address(to), from, real ? 16 : 0);
      } else {
        store4(to, real ? load4(from) : float4{});
      }
    }
    if (first == 0) notes.answers[buffer][r] = sample.y;
  }

  DEVICE const float* inputs_of(const Layer& layer, u32 buffer) const {
    return room + layer.x + (layer.is_first ? buffer * m.input_floats : 0);
  }

  // y = x w' + bias, in tiles of 4 rows and UNITS outputs.
  template <u32 UNITS>
  DEVICE void forward(const Layer& layer, u32 buffer) const {
    const u32 pitch = layer.in_pitch, end = 4 * layer.in_quads(), r = threadIdx.x % ROW_STEP;
    const float* x = inputs_of(layer, buffer) + r * pitch;
    for (u32 unit = threadIdx.x / ROW_STEP * UNITS; unit < layer.outputs;
         unit += THREADS / ROW_STEP * UNITS) {
      const float* w = room + layer.w + unit * pitch;
      float sums[4][UNITS];
#pragma unroll
      for (u32 u = 0; u < UNITS; ++u) {
        sums[0][u] = sums[1][u] = sums[2][u] = sums[3][u] = w[u * pitch + end];
      }
#pragma unroll 2
      for (u32 k = 0; k < end; k += 4) {
        float rows[4][4], weights[4];
#pragma unroll
        for (u32 j = 0; j < 4; ++j) unpack(load4(x + j * ROW_STEP * pitch + k), rows[j]);
#pragma unroll
        for (u32 u = 0; u < UNITS; ++u) {
          unpack(load4(w + u * pitch + k), weights);
#pragma unroll
          for (u32 i = 0; i < 16; ++i) {
            sums[i % 4][u] = fmaf(rows[i % 4][i / 4], weights[i / 4], sums[i % 4][u]);
          }
        }
      }
#pragma unroll
      for (u32 j = 0; j < 4; ++j) {
        float* y = room + layer.y + (r + j * ROW_STEP) * layer.out_pitch + unit;
        if (!layer.is_last) {
#pragma unroll
          for (u32 u = 0; u < UNITS; ++u) sums[j][u] = relu(sums[j][u]);
        }
        if constexpr (UNITS == 4) {
          store4(y, pack(sums[j]));
        } else {
          *y = sums[j][0];
        }
      }
    }
  }

  // dx = dy w where x is above 0, in tiles of 4 rows and 4 inputs.
  DEVICE void input_gradient(const Layer& layer) const {
    const u32 pitch = layer.in_pitch, r = threadIdx.x % ROW_STEP;
    const float* dy = room + layer.y + m.output_floats + r * layer.out_pitch;
    for (u32 input = threadIdx.x / ROW_STEP * 4; input < layer.inputs;
         input += THREADS / ROW_STEP * 4) {
      const float* w = room + layer.w + input;
      float sums[4][4] = {};
#pragma unroll 1
      for (u32 k = 0; k < layer.outputs; k += 4) {
        float rows[4][4], weights[4];
#pragma unroll
        for (u32 j = 0; j < 4; ++j) unpack(load4(dy + j * ROW_STEP * layer.out_pitch + k), rows[j]);
#pragma unroll
        for (u32 u = 0; u < 4; ++u, w += pitch) {
          unpack(load4(w), weights);
#pragma unroll
          for (u32 i = 0; i < 16; ++i) {
            sums[i / 4][i % 4] = fmaf(rows[i / 4][u], weights[i % 4], sums[i / 4][i % 4]);
          }
        }
      }
#pragma unroll
      for (u32 j = 0; j < 4; ++j) {
        float *at = room + layer.x + (r + j * ROW_STEP) * pitch + input, x[4];
        unpack(load4(at), x);
#pragma unroll
        for (u32 i = 0; i < 4; ++i) sums[j][i] = x[i] > 0.0f ? sums[j][i] : 0.0f;
        store4(at + m.output_floats, pack(sums[j]));
      }
    }
  }

  // Steps one quad of weights.
  DEVICE void update(float* at, const float (&gradient)[4], Rate rate) const {
    float w[4], first[4], second[4];
    unpack(load4(at), w);
    if (training.optimizer.first) {
      unpack(load4(at + 2 * m.weight_floats), first);
      unpack(load4(at + 3 * m.weight_floats), second);
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        w[i] = adam_step(training.optimizer, rate, w[i], gradient[i], first[i], second[i]);
      }
      store4(at + 2 * m.weight_floats, pack(first));
      store4(at + 3 * m.weight_floats, pack(second));
    } else {
#pragma unroll
      for (u32 i = 0; i < 4; ++i) w[i] = sgd_step(training.optimizer, rate, w[i], gradient[i]);
    }
    store4(at, pack(w));
  }

  // dw = dy' x, for all layers at once, since each alone has too few tiles to fill the block. A
  // tile belongs to one thread, which steps it after the batch's last rows.
  DEVICE void weight_gradients(Cursor at, u32 buffer, Rate rate) const {
    const u32 left = schedule.rows_left(at), rows = min(left, ROWS);
    for (u32 tile = threadIdx.x; tile < m.tiles; tile += THREADS) {
      u32 l = training.layer_count - 1;
      while (notes.layers[l].first_tile > tile) --l;
      const Layer layer = notes.layers[l];
      const u32 own = tile - layer.first_tile, across = layer.in_quads() + 1;
      const u32 unit = own / across * 4, input = own % across * 4;
      const float* x = inputs_of(layer, buffer) + input;
      const float* dy = room + layer.y + m.output_floats + unit;
      float* w = room + layer.w + unit * layer.in_pitch + input;
      float sums[4][4] = {};
      if (at.start != at.batch_start) {
#pragma unroll
        for (u32 u = 0; u < 4; ++u)
          unpack(load4(w + u * layer.in_pitch + m.weight_floats), sums[u]);
      }
#pragma unroll 1
      for (u32 r = 0; r < rows; r += 8) {
#pragma unroll
        for (u32 j = 0; j < 8; ++j, x += layer.in_pitch, dy += layer.out_pitch) {
          float inputs[4], grads[4];
          unpack(load4(x), inputs);
          unpack(load4(dy), grads);
#pragma unroll
          for (u32 i = 0; i < 16; ++i) {
            sums[i / 4][i % 4] = fmaf(grads[i / 4], inputs[i % 4], sums[i / 4][i % 4]);
          }
        }
      }
#pragma unroll
      for (u32 u = 0; u < 4; ++u, w += layer.in_pitch) {
        if (left > ROWS) {
          store4(w + m.weight_floats, pack(sums[u]));
        } else {
          update(w, sums[u], rate);
        }
      }
    }
  }

  // The last layers, as `Losses` sees them.
  struct Outputs {
    const Trainer& trainer;
    const u32* answers;
    float& total;

    DEVICE const Layer& layer(u32 net) const {
      return trainer.notes.layers[last_layer(trainer.training, net)];
    }
    DEVICE u32 classes() const { return layer(0).outputs; }
    DEVICE float* logits(u32 net, u32 r) const {
      return trainer.room + layer(net).y + r * layer(net).out_pitch;
    }
    DEVICE void set_gradient(u32 net, u32 r, u32 column, float value) const {
      logits(net, r)[trainer.m.output_floats + column] = value;
    }
    DEVICE void add_loss(u32, float loss) const { total += loss; }
  };

  DEVICE void run() const {
    set_up();
    Cursor at = schedule.first_of(a.start), next = schedule.after(at);
    fetch(schedule.row_and_answer(training, at), 0);
    // Each sample is read a turn before its row is, so that no turn waits for global memory.
    uint2 coming = schedule.row_and_answer(training, next);
    float total = 0.0f;
    float2 terms = {};
    for (u32 buffer = 0; at.start < a.end; buffer ^= 1) {
      if constexpr (SHARED && HAS_CP_ASYNC) cp_async_wait_all();
      __syncthreads();
      const Cursor later = schedule.after(next);
      if (next.start < a.end) fetch(coming, buffer ^ 1);
      coming = schedule.row_and_answer(training, later);
      const Rate rate = training.rates[at.batch_start / a.batch];
      for (u32 l = 0; l < training.layer_count; ++l) {
        const Layer layer = notes.layers[l];
        layer.outputs == 1 ? forward<1>(layer, buffer) : forward<4>(layer, buffer);
        __syncthreads();
      }
      const Outputs outputs = {*this, notes.answers[buffer], total};
      Losses<Outputs, Loss<>>{training, knob, schedule, at, outputs, a.traced_room}.run(terms);
      if (!at.for_means) {
        __syncthreads();
        for (u32 l = training.layer_count - 1; l > 0; --l) {
          const Layer layer = notes.layers[l];
          if (layer.is_first) continue;
          input_gradient(layer);
          __syncthreads();
        }
        weight_gradients(at, buffer, rate);
      }
      at = next;
      next = later;
    }
    // The sum's barriers also come between the last update and the copy.
    total = block_sum<THREADS>(total);
    if (threadIdx.x == 0) *training.total += total;
    transfer<true>();
  }
};

KERNEL(THREADS, 1) mlp_sweep_shared(SweepArgs<Model> a) { Trainer<true>{a}.run(); }
KERNEL(THREADS, 1) mlp_sweep_global(SweepArgs<Model> a) { Trainer<false>{a}.run(); }
