// The linear sweep (linear_sweep.cuh) with the columns dealt to a cluster, for bytes and floats.
//
// One block cannot fetch a batch as fast as a step could go: 64 rows of 784 floats are 200 KB. So
// 1 to 8 blocks train up to four models of eight heads in all, and each has a share of the columns.
// A batch goes by in chunks of 64 rows, and a block's warps have two jobs:
//
//   8 GEMM warps   each keeps all heads' weights for its own columns in registers. It writes its
//                  part of the logits, and later takes their gradients and updates the weights
//   4 loss warps   each has one model. It adds up the block's parts, trades that sum with the same
//                  warp of every other block, and works out the logits' gradients
//
// Every block works out every gradient, so a step crosses the cluster once. Nothing else is on the
// path: the GEMM warps prepare the next chunk while the loss warps work, and those take the loss's
// value and the biases while the GEMM warps do.
//
// Both products are on tensor cores, at f32's accuracy. A float is the exact sum of three bf16s,
// its planes, and a byte fits in one. Products of planes that are under 2^-24 of the whole are left
// out. The cluster's size follows from the width alone, so a model's bits do not depend on its
// neighbours.
#include "hopper.cuh"
#include "linear_sweep_chunks.cuh"

constexpr u32 MODELS = CLUSTER_MODELS, SLOTS = CLUSTER_SLOTS, PLANES = 3;
constexpr u32 GEMM_THREADS = GEMM_WARPS * WARP, BLOCK_THREADS = GEMM_THREADS + MODELS * WARP;
enum NamedBarrier : u32 { PARTS_WRITTEN = 1, GRADS_WRITTEN };

// The paddings keep the stores to `parts`, and `ldmatrix` on `grads`, free of bank conflicts.
struct alignas(128) Shared {
  float parts[GEMM_WARPS][SLOTS][CHUNK + 4];
  u32 grads[PLANES][SLOTS][CHUNK / 2 + 4];
  // A block may be a chunk ahead of another, so even and odd chunks have their own.
  float2 sums[2][SLOTS][MOST_BLOCKS][WARP];
  Mbarrier summed[2][MODELS];
};

// Two neighbours' planes, the largest first. Each is what is left of them, cut to 8 bits.
DEVICE void split(float x, float y, u32 (&planes)[PLANES]) {
  const auto rest = [](float value) {
    float plane;
    asm("and.b32 %0, %1, 0xffff0000;" : "=f"(plane) : "f"(value));
    return value - plane;
  };
#pragma unroll
  for (u32& both : planes) {
    asm("prmt.b32 %0, %1, %2, 0x7632;" : "=r"(both) : "f"(x), "f"(y));
    x = rest(x), y = rest(y);
  }
}

// `mma`, but the first product of a sum starts it.
DEVICE void accumulate(bool is_first, float4& sum, uint4 a, uint2 b) {
  if (!is_first) return mma<Bf16>(sum, a, b);
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
      : "=f"(sum.x), "=f"(sum.y), "=f"(sum.z), "=f"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "f"(0.0f));
}

template <u32 COUNT, class T, class Add>
DEVICE T tree_sum(T (&terms)[COUNT], Add add) {
#pragma unroll
  for (u32 i = COUNT - 1; i > 0; --i) terms[i & (i - 1)] = add(terms[i & (i - 1)], terms[i]);
  return terms[0];
}
DEVICE float2 add2(float2 p, float2 q) { return {p.x + q.x, p.y + q.y}; }

// A kind of input. A lane takes PAIRS pairs of neighbouring columns from a row, as one `Run`.
struct Floats {
  using Run = float4;
  static constexpr u32 PAIRS = 2, X_PLANES = PLANES;
  static constexpr float FACTOR = 1.0f;

  DEVICE static void convert(Run run, u32 (&x)[PAIRS][X_PLANES]) {
    split(run.x, run.y, x[0]), split(run.z, run.w, x[1]);
  }
};

struct Bytes {
  using Run = uint2;
  static constexpr u32 PAIRS = 4, X_PLANES = 1;
  static constexpr float FACTOR = 64.0f;  // what the planes must be multiplied by

  // As the low half of a bf16, a byte b means b 2^-133. Times 2^127, it is no subnormal.
  DEVICE static void convert(Run run, u32 (&x)[PAIRS][X_PLANES]) {
#pragma unroll
    for (u32 i = 0; i < PAIRS; ++i) {
      const u32 both = __byte_perm(i < 2 ? run.x : run.y, 0, i % 2 ? 0x4342 : 0x4140);
      asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(x[i][0]) : "r"(both), "r"(0x7f007f00u));
    }
  }
};

// What both kinds of warp know of their cluster's models.
struct Team {
  const SweepArgs& a;
  Shared& s = dynamic_shared<Shared>();
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const HeadSlot* const slots = a.slots + __clusterIdx().x * SLOTS;
  const Model& first = a.models[slots->model];
  const Sample* const list = a.samples + u64(first.group) * a.total;
  const float decay = first.optimizer.decay;
  // Bit 4 i is set if a model starts at slot i.
  const u32 starts = __ballot_sync(ALL_LANES, slots[lane / 4].head == 0) & 0x11111111u;
  u32 threads;  // those that meet at the named barriers

  template <bool ADAM>
  DEVICE float updated(Rate rate, float weight, float gradient, float& m, float& v) const {
    const float g = fmaf(decay, weight, gradient);
    return ADAM ? adam(rate, weight, g, m, v) : fmaf(-rate.step, g, weight);
  }
};

// A warp has up to STRIPS strips of 8 PAIRS columns. Lane (g, t) of mma.cuh has the weights of slot
// g for run t of each strip, and the inputs of rows g, g + 8, ... for the same columns. The weights
// are the forward product's B, and come out of the backward one in the same lanes.
template <class Input, u32 STRIPS, bool ADAM>
struct GemmWarp : Team {
  using Run = typename Input::Run;
  static constexpr u32 PAIRS = Input::PAIRS, X_PLANES = Input::X_PLANES, RUN = 2 * PAIRS;
  // With one strip the planes stay in registers, and are made while the warp would wait.
  static constexpr bool WORKS_AHEAD = STRIPS == 1;
  using Planes = u32[CHUNK / 8][PAIRS][X_PLANES];

  // The rest of dynamic shared memory, of which each thread has its own elements.
  static constexpr ClusterShared LAYOUT{STRIPS * 8 * PAIRS, sizeof(Run) / RUN, 2};
  Run* const staged = shared_at<Run>(sizeof(Shared)) + threadIdx.x;  // [strip][8 rows][thread]
  // [strip][pair][thread]
  float4* const moments = shared_at<float4>(sizeof(Shared) + LAYOUT.moments) + threadIdx.x;
  static_assert(LAYOUT.moments == sizeof(Run[STRIPS][CHUNK / 8][GEMM_THREADS]) &&
                LAYOUT.bytes - LAYOUT.moments == sizeof(float4[STRIPS][PAIRS][GEMM_THREADS]));
  // Its first column. A cluster whose warps have several strips has the most blocks.
  const u32 start = opaque((warp * cluster_blocks() + cluster_rank()) * 4 * RUN);
  // This lane's first addresses in `parts`, and in `grads` for each kind of A.
  const u32 first_part = opaque(&s.parts[warp][lane % 4 * 2][lane / 4] - s.parts[0][0]);
  const u32 two_planes = opaque(shared_address(&s.grads[lane / 8 % 2][lane % 8][lane / 16 * 4]));
  const u32 third = opaque(shared_address(&s.grads[2][lane % 8][lane / 8 * 4]));
  float w[STRIPS][RUN] = {}, sums[STRIPS][RUN] = {};

  DEVICE GemmWarp(const Team& team) : Team(team) {}

  DEVICE u32 start_of(u32 strip) const {
    return start + strip * GEMM_WARPS * MOST_BLOCKS * 4 * RUN;
  }
  DEVICE bool has(u32 strip) const { return strip == 0 || start_of(strip) < a.inputs.width; }
  DEVICE u32 column_of(u32 strip) const { return start_of(strip) + lane % 4 * RUN; }
  DEVICE float2& moments_of(u32 strip, u32 i) const {
    return reinterpret_cast<float2*>(moments + (strip * PAIRS + i / 2) * GEMM_THREADS)[i % 2];
  }

  // Calls `visit(weight, moments, model, index)` for each weight of this thread that a model has.
  template <class Visit>
  DEVICE void each_weight(Visit visit) {
    const HeadSlot slot =
        a.slots[opaque(__clusterIdx().x) * SLOTS + opaque(threadIdx.x) % WARP / 4];
    const Model model = a.models[slot.model];
    const u32 width = slot.head < MOST_HEADS ? a.inputs.width : 0;
#pragma unroll
    for (u32 strip = 0; strip < STRIPS; ++strip) {
      const u32 column = opaque(column_of(strip));
      const u64 at = model.weights + u64(slot.head) * width + column;
#pragma unroll
      for (u32 i = 0; i < RUN; ++i) {
        if (int(i) < int(width - column)) visit(w[strip][i], moments_of(strip, i), model, at + i);
      }
    }
  }

  // Past the end of a row, zeros arrive.
  DEVICE void fetch(u32 strip, uint2 rows) const {
    const u32 row_bytes = 4 * a.inputs.pitch, offset = column_of(strip) * (sizeof(Run) / RUN);
    const u32 bytes = offset < row_bytes ? sizeof(Run) : 0;
    const u8* source = reinterpret_cast<const u8*>(a.inputs.words) + (bytes ? offset : 0);
#pragma unroll
    for (u32 i = 0; i < CHUNK / 8; ++i) {
      const u32 row = __shfl_sync(ALL_LANES, i < 4 ? rows.x : rows.y, i % 4 * 8 + lane / 4);
      const u32 to = shared_address(staged + (strip * CHUNK / 8 + i) * GEMM_THREADS);
      cp_async<0, sizeof(Run)>(to, row_address(source, row, row_bytes), bytes);
    }
  }

  DEVICE void convert(u32 strip, Planes& x) const {
#pragma unroll
    for (u32 i = 0; i < CHUNK / 8; ++i)
      Input::convert(staged[(strip * CHUNK / 8 + i) * GEMM_THREADS], x[i]);
  }

  DEVICE static void transpose(const Planes& x, Planes& turned) {
#pragma unroll
    for (u32 i = 0; i < CHUNK / 8 * PAIRS * X_PLANES; ++i) {
      const u32 rows = i / X_PLANES / PAIRS, pair = i / X_PLANES % PAIRS, plane = i % X_PLANES;
      turned[rows][pair][plane] = movmatrix(x[rows][pair][plane]);
    }
  }

  // Adds a strip to the logits of each 16 rows. Two sums halve the chain of dependent products, and
  // the small products go first.
  DEVICE void forward(u32 strip, const Planes& x, float4 (&z)[CHUNK / 16][2]) const {
    u32 b[PAIRS][PLANES];
#pragma unroll
    for (u32 pair = 0; pair < PAIRS; ++pair)
      split(w[strip][2 * pair], w[strip][2 * pair + 1], b[pair]);
#pragma unroll
    for (u32 size = PLANES; size-- > 0;) {
#pragma unroll
      for (u32 i = 0; i <= size && i < X_PLANES; ++i) {
#pragma unroll
        for (u32 tile = 0; tile < CHUNK / 16 * PAIRS / 2; ++tile) {
          const u32 m = tile % 4, k = tile / 4 * 2;
          const uint4 rows = {x[2 * m][k][i], x[2 * m + 1][k][i], x[2 * m][k + 1][i],
                              x[2 * m + 1][k + 1][i]};
          const bool is_first = strip == 0 && size == PLANES - 1 && i < 2;
          accumulate(is_first, z[m][X_PLANES == 1 ? k / 2 : i % 2], rows,
                     {b[k][size - i], b[k + 1][size - i]});
        }
      }
    }
  }

  DEVICE void write_parts(const float4 (&z)[CHUNK / 16][2]) const {
    float* const to = s.parts[0][0] + first_part;
#pragma unroll
    for (u32 m = 0; m < CHUNK / 16; ++m) {
      to[16 * m] = z[m][0].x + z[m][1].x, to[16 * m + CHUNK + 4] = z[m][0].y + z[m][1].y;
      to[16 * m + 8] = z[m][0].z + z[m][1].z, to[16 * m + CHUNK + 12] = z[m][0].w + z[m][1].w;
    }
  }

  // For each 16 rows, two As. One has the gradients' first plane above their second, and the other
  // has the third above zeros.
  DEVICE void read_grads(uint4 (&dz)[CHUNK / 16][2]) const {
#pragma unroll
    for (u32 k = 0; k < CHUNK / 16; k += 2) {
      const uint4 last = ldmatrix<0>(third + 32 * k);
      dz[k][0] = ldmatrix<0>(two_planes + 32 * k), dz[k + 1][0] = ldmatrix<32>(two_planes + 32 * k);
      dz[k][1] = {last.x, 0, last.y, 0}, dz[k + 1][1] = {last.z, 0, last.w, 0};
    }
  }

  // An empty slot's gradients are whatever is there. Its weights go nowhere.
  DEVICE void backward(u32 strip, const Planes& turned, const uint4 (&dz)[CHUNK / 16][2]) {
#pragma unroll
    for (u32 pair = 0; pair < PAIRS; ++pair) {
      // Fewer sums take fewer additions, and more make shorter chains.
      constexpr u32 SUMS = X_PLANES == 1 ? 2 : 4;
      float4 parts[SUMS];
#pragma unroll
      for (u32 k = 0; k < CHUNK / 16; ++k) {
        const auto rows = [&](u32 plane) {
          return uint2{turned[2 * k][pair][plane], turned[2 * k + 1][pair][plane]};
        };
        accumulate(k < SUMS, parts[k % SUMS], dz[k][1], rows(0));
#pragma unroll
        for (u32 plane = X_PLANES; plane-- > 0;) mma<Bf16>(parts[k % SUMS], dz[k][0], rows(plane));
      }
      float2 terms[SUMS];
#pragma unroll
      for (u32 i = 0; i < SUMS; ++i) terms[i] = {parts[i].x + parts[i].z, parts[i].y + parts[i].w};
      const float2 sum = tree_sum(terms, add2);
      sums[strip][2 * pair] += sum.x, sums[strip][2 * pair + 1] += sum.y;
    }
  }

  DEVICE void update(u32 strip, Rate rate) {
#pragma unroll
    for (u32 i = 0; i < RUN; ++i) {
      float2 both = ADAM ? moments_of(strip, i) : float2{};
      w[strip][i] = updated<ADAM>(rate, w[strip][i], sums[strip][i], both.x, both.y);
      if (ADAM) moments_of(strip, i) = both;
      sums[strip][i] = 0.0f;
    }
  }

  // Row numbers are read a chunk before their inputs are, so that no load waits for another.
  DEVICE void train() {
    Chunk chunk = {a.first_step, 0, a.two_passes != 0}, ahead = chunk.next(a);
    const uint2 first_rows = chunk.row_numbers(a, list);
    uint2 rows = ahead.row_numbers(a, list);
    const auto advance = [&] { ahead = ahead.next(a), rows = ahead.row_numbers(a, list); };
#pragma unroll
    for (u32 strip = 0; strip < STRIPS; ++strip) {
      if (has(strip)) fetch(strip, first_rows);
#pragma unroll
      for (u32 i = 0; ADAM && i < RUN; ++i) moments_of(strip, i) = {};
    }
    each_weight([](float& weight, float2& both, const Model& model, u64 at) {
      weight = model.parameters[at];
      if (ADAM) both = {model.optimizer.first[at], model.optimizer.second[at]};
    });
    Planes x, turned;
    if (WORKS_AHEAD) cp_async_wait_all(), convert(0, x), fetch(0, rows), advance();

    for (; chunk.step < a.end_step; chunk = chunk.next(a)) {
      float4 z[CHUNK / 16][2];
      if (!WORKS_AHEAD) cp_async_wait_all();
#pragma unroll
      for (u32 strip = 0; strip < STRIPS && has(strip); ++strip) {
        if (!WORKS_AHEAD) convert(strip, x);
        forward(strip, x, z);
      }
      write_parts(z);
      barrier_arrive<PARTS_WRITTEN>(threads);
      const Rate rate = a.rates[chunk.step];
      if (WORKS_AHEAD)
        transpose(x, turned), cp_async_wait_all(), convert(0, x), fetch(0, rows), advance();
      barrier_sync<GRADS_WRITTEN>(threads);
      uint4 dz[CHUNK / 16][2];
      read_grads(dz);
#pragma unroll
      for (u32 strip = 0; strip < STRIPS && has(strip); ++strip) {
        if (!WORKS_AHEAD) convert(strip, x), fetch(strip, rows), transpose(x, turned);
        if (chunk.only_means) continue;
        backward(strip, turned, dz);
        if (chunk.is_last(a)) update(strip, rate);
      }
      if (!WORKS_AHEAD) advance();
    }
    each_weight([](float& weight, float2& both, const Model& model, u64 at) {
      model.parameters[at] = weight;
      if (ADAM) model.optimizer.first[at] = both.x, model.optimizer.second[at] = both.y;
    });
    cp_async_wait_all();
  }
};

// Lane l has rows 2 l and 2 l + 1 of the chunk. Each block has its own, equal copy of the biases.
template <u32 HEADS, bool ADAM>
struct LossWarp : Team {
  const u32 slot;
  const Model& model;
  const float scale;
  const Loss<HEADS, Approximate> loss{model.kind};
  const Knob knob = model.knob;
  const float* const side = model.side;
  const u32 blocks = cluster_blocks();
  // The blocks take turns by model to work out the loss's value, and to write it and the biases.
  const bool keeps_results = (warp & (blocks - 1)) == cluster_rank();
  float4 bias[HEADS];  // the bias, its gradient, and Adam's moments

  DEVICE LossWarp(const Team& team, u32 slot, const Model& model, float scale)
      : Team(team), slot(slot), model(model), scale(scale) {}

  // Each row's place in the group's list, and its answer.
  DEVICE void read_samples(const Chunk& chunk, uint2 (&samples)[2]) const {
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const Sample& sample = chunk.sample_at(a, list, 2 * lane + i);
      samples[i] = {__ldg(&sample.position), __ldg(&sample.answer)};
    }
  }

  // The heads' logits, less their biases and the scale, summed in the order of the blocks' ranks.
  DEVICE void sum_logits(u32 turn, float2 (&z)[HEADS]) const {
    Mbarrier& summed = s.summed[turn % 2][warp - GEMM_WARPS];
    if (blocks > 1 && lane == 0) summed.expect(HEADS * blocks * sizeof(float2[WARP]));
    barrier_sync<PARTS_WRITTEN>(threads);
#pragma unroll
    for (u32 h = 0; h < HEADS; ++h) {
      float2 parts[GEMM_WARPS];
#pragma unroll
      for (u32 i = 0; i < GEMM_WARPS; ++i)
        parts[i] = reinterpret_cast<float2*>(s.parts[i][slot + h])[lane];
      z[h] = tree_sum(parts, add2);
      if (blocks == 1) continue;
#pragma unroll
      for (u32 rank = 0; rank < MOST_BLOCKS && rank < blocks; rank += 2) {
        const float2* to = &s.sums[turn % 2][slot + h][cluster_rank()][lane];
        summed.send(rank, to, z[h]), summed.send(rank + 1, to, z[h]);
      }
    }
    if (blocks == 1) return;
    summed.wait(turn / 2 % 2);
#pragma unroll
    for (u32 h = 0; h < HEADS; ++h) {
      float2 parts[MOST_BLOCKS];
#pragma unroll
      for (u32 i = 0; i < MOST_BLOCKS; ++i) parts[i] = s.sums[turn % 2][slot + h][i][lane];
      z[h] = tree_sum(parts, add2);
    }
  }

  DEVICE void train() {
    float* const parameters = model.parameters + model.bias;
    const Optimizer optimizer = model.optimizer;
    const u64 at = model.bias;
#pragma unroll
    for (u32 h = 0; h < HEADS; ++h) {
      bias[h] = {parameters[h], 0.0f, ADAM ? optimizer.first[at + h] : 0.0f,
                 ADAM ? optimizer.second[at + h] : 0.0f};
    }
    float* const result = model.total;
    const float earlier = *result;
    Chunk chunk = {a.first_step, 0, a.two_passes != 0}, next;
    uint2 samples[2];
    read_samples(chunk, samples);
    float total = 0.0f;
    float2 mean_terms = {};
    // No block gets past this before all have read the state that one of them writes at the end.
    for (u32 turn = 0; chunk.step < a.end_step; ++turn, chunk = next) {
      Example e[2] = {};
#pragma unroll
      for (u32 i = 0; i < 2; ++i) {
        e[i].answer = float(samples[i].y), e[i].side = side ? __ldg(side + samples[i].x) : 0.0f;
      }
      next = chunk.next(a);
      read_samples(next, samples);
      const Rate rate = a.rates[chunk.step];
      const u32 batch_rows = chunk.batch_rows(a);
      const bool is_real[2] = {2 * lane < chunk.rows(a), 2 * lane + 1 < chunk.rows(a)};
      const float per_row = 1.0f / batch_rows, factor = per_row * scale;

      float2 z[HEADS];
      sum_logits(turn, z);
#pragma unroll
      for (u32 h = 0; h < HEADS; ++h)
        e[0].z[h] = fmaf(z[h].x, scale, bias[h].x), e[1].z[h] = fmaf(z[h].y, scale, bias[h].x);
      BatchMeans means = NO_MEANS;
      if (needs_means(loss)) {
        if (chunk.only_means || !a.two_passes) {
          if (chunk.first == 0) mean_terms = {};
          if (is_real[0]) add_mean_terms<Loss<HEADS, Approximate>>(e[0], mean_terms);
          if (is_real[1]) add_mean_terms<Loss<HEADS, Approximate>>(e[1], mean_terms);
        }
        means = means_of(mean_terms, batch_rows);
      }
      // The compiler drops the value here, and the gradient below.
      float grad[2][MOST_HEADS], unused[MOST_HEADS];
      row_loss(loss, knob, e[0], means, grad[0]), row_loss(loss, knob, e[1], means, grad[1]);
#pragma unroll
      for (u32 h = 0; h < HEADS; ++h) {
        z[h] = {is_real[0] ? grad[0][h] : 0.0f, is_real[1] ? grad[1][h] : 0.0f};
        u32 planes[PLANES];
        split(z[h].x * factor, z[h].y * factor, planes);
#pragma unroll
        for (u32 plane = 0; plane < PLANES; ++plane) s.grads[plane][slot + h][lane] = planes[plane];
      }
      barrier_arrive<GRADS_WRITTEN>(threads);
      if (chunk.only_means) continue;

#pragma unroll
      for (u32 h = 0; h < HEADS; ++h) {
        float4& own = bias[h];
        own.y += warp_sum(z[h].x + z[h].y);
        if (chunk.is_last(a))
          own.x = updated<ADAM>(rate, own.x, own.y * per_row, own.z, own.w), own.y = 0.0f;
      }
      if (!keeps_results) continue;
#pragma unroll
      for (u32 i = 0; i < 2; ++i) {
#pragma unroll
        for (float& logit : e[i].z) asm volatile("" : "+f"(logit));
        const float value = row_loss(loss, knob, e[i], means, unused);
        total += is_real[i] ? value : 0.0f;
      }
    }
    total = warp_sum(total);
    if (!keeps_results || lane != 0) return;
    *result = earlier + total;
#pragma unroll
    for (u32 h = 0; h < HEADS; ++h) {
      parameters[h] = bias[h].x;
      if (ADAM) optimizer.first[at + h] = bias[h].z, optimizer.second[at + h] = bias[h].w;
    }
  }
};

template <class Input, u32 STRIPS, bool ADAM>
DEVICE void train(const SweepArgs& a) {
  Shared& s = dynamic_shared<Shared>();
  const u32 warp = threadIdx.x / WARP, strips = (a.inputs.width - 1) / (8 * Input::PAIRS) + 1;
  const u32 gemm_warps = min((strips - 1 - cluster_rank()) / cluster_blocks() + 1, GEMM_WARPS);
  if (threadIdx.x < 2 * MODELS) s.summed[threadIdx.x / MODELS][threadIdx.x % MODELS].init();
  if (warp >= gemm_warps && warp < GEMM_WARPS) {
#pragma unroll
    for (u32 i = 0; i < SLOTS; ++i)
      reinterpret_cast<float2*>(s.parts[warp][i])[threadIdx.x % WARP] = {};
  }
  // The sums are always of eight warps and of eight blocks, so absent ones leave zeros.
  if (warp >= cluster_blocks() && warp < MOST_BLOCKS) {
#pragma unroll
    for (u32 i = 0; i < 2 * SLOTS; ++i) s.sums[i / SLOTS][i % SLOTS][warp][threadIdx.x % WARP] = {};
  }
  cluster_arrive();
  Team team{a};
  team.threads = (gemm_warps + __popc(team.starts)) * WARP;
  u32 later_starts = team.starts;
  for (u32 earlier = GEMM_WARPS; earlier < warp; ++earlier) later_starts &= later_starts - 1;
  const u32 slot = later_starts ? (__ffs(later_starts) - 1) / 4 : 0;
  const Model& model = a.models[__shfl_sync(ALL_LANES, team.slots[team.lane / 4].model, 4 * slot)];
  cluster_wait();
  if (warp < gemm_warps) return GemmWarp<Input, STRIPS, ADAM>(team).train();
  if (warp < GEMM_WARPS || later_starts == 0) return;
  const float scale = a.scale * Input::FACTOR;
  switch (heads_of(model.kind)) {
    case 1:
      return LossWarp<1, ADAM>(team, slot, model, scale).train();
    case 2:
      return LossWarp<2, ADAM>(team, slot, model, scale).train();
    default:
      return LossWarp<3, ADAM>(team, slot, model, scale).train();
  }
}

template <class Input, u32 STRIPS>
DEVICE void cluster_sweep(const SweepArgs& a) {
  a.models->optimizer.first ? train<Input, STRIPS, true>(a) : train<Input, STRIPS, false>(a);
}

// Eight blocks take 2,048 bytes or 1,024 floats in one strip for each warp, and 4,096 when wide.
KERNEL(BLOCK_THREADS, 1) linear_sweep_cluster_bytes(SweepArgs a) { cluster_sweep<Bytes, 1>(a); }
KERNEL(BLOCK_THREADS, 1) linear_sweep_cluster_wide_bytes(SweepArgs a) {
  cluster_sweep<Bytes, 2>(a);
}
KERNEL(BLOCK_THREADS, 1) linear_sweep_cluster_floats(SweepArgs a) { cluster_sweep<Floats, 1>(a); }
KERNEL(BLOCK_THREADS, 1) linear_sweep_cluster_wide_floats(SweepArgs a) {
  cluster_sweep<Floats, 4>(a);
}
