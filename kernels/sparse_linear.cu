// A first linear layer on rows in compressed sparse form, which PyTorch calls an embedding bag.
//
//   y[r][o] = bias[o] + sum over row r's entries (i, x) of x weights[i][o]
//
// The weights are [input][output], so an entry's lie side by side. In both kernels neighbouring
// threads take neighbouring outputs: a warp reads one entry, and a whole line of its weights.
#include "args/sparse_linear.cuh"
#include "common.cuh"

// One thread for each (model, row, output). A padding row has no entries.
KERNEL(256) sparse_linear(SparseLinearArgs a) {
  const u64 index = thread_in_grid_of_256(), line = index / a.outputs;
  const u32 output = index % a.outputs, padded = a.batch.tiles() * TILE;
  const u32 model = line / padded, r = line % padded;
  if (model >= a.models) return;
  const float* weights = a.weights + u64(model) * a.inputs * a.outputs + output;
  float sum = a.bias[model * a.outputs + output];
  if (r < a.batch.rows) {
    const u32 row = a.batch.of_model(model, a.models)[r].row;
    for (u32 at = a.starts[row]; at < a.starts[row + 1]; ++at) {
      const SparseEntry entry = a.entries[at];
      sum = fmaf(entry.value, weights[u64(entry.column) * a.outputs], sum);
    }
  }
  a.y[a.batch.locate(model, r, a.outputs) + output * TILE] = sum;
}

// The first of a row's entries whose column is at least this.
DEVICE u32 lower_bound(const SparseLinearArgs& a, u32 row, u32 column) {
  u32 first = a.starts[row], end = a.starts[row + 1];
  while (first < end) {
    const u32 middle = first + (end - first) / 2;
    if (a.entries[middle].column < column)
      first = middle + 1;
    else
      end = middle;
  }
  return first;
}

struct EntriesOfRows {
  u32 first[SPARSE_THREADS], end[SPARSE_THREADS];
};

// dweights[i][o] = sum over the entries (i, x) of each row r of x dy[r][o].
//
// A thread block owns SPARSE_INPUTS inputs of one model, and each thread some outputs of those. So
// every sum goes in the rows' order, with no atomics. The threads first find, a row each, which
// entries are the block's: few rows have any.
KERNEL(SPARSE_THREADS) sparse_linear_weight_gradient(SparseLinearArgs a) {
  EntriesOfRows& found = block_shared<EntriesOfRows>();
  const u32 blocks = (a.inputs + SPARSE_INPUTS - 1) / SPARSE_INPUTS, model = blockIdx.x / blocks;
  const u32 low = blockIdx.x % blocks * SPARSE_INPUTS, high = min(low + SPARSE_INPUTS, a.inputs);
  const Sample* samples = a.batch.of_model(model, a.models);
  float* weights = a.weights + u64(model) * a.inputs * a.outputs;
  const auto dy = [&](u32 r, u32 o) { return a.y[a.batch.locate(model, r, a.outputs) + o * TILE]; };
  for (u32 o = threadIdx.x; o < a.outputs; o += SPARSE_THREADS) {
    for (u32 i = low; i < high; ++i) weights[u64(i) * a.outputs + o] = 0.0f;
    if (low > 0) continue;
    float sum = 0.0f;
    for (u32 r = 0; r < a.batch.rows; ++r) sum += dy(r, o);
    a.bias[model * a.outputs + o] = sum;
  }
  for (u32 start = 0; start < a.batch.rows; start += SPARSE_THREADS) {
    const u32 rows = min(SPARSE_THREADS, a.batch.rows - start);
    __syncthreads();
    if (threadIdx.x < rows) {
      const u32 row = samples[start + threadIdx.x].row;
      found.first[threadIdx.x] = lower_bound(a, row, low);
      found.end[threadIdx.x] = lower_bound(a, row, high);
    }
    __syncthreads();
    for (u32 o = threadIdx.x; o < a.outputs; o += SPARSE_THREADS) {
      for (u32 r = 0; r < rows; ++r) {
        for (u32 at = found.first[r]; at < found.end[r]; ++at) {
          const SparseEntry entry = a.entries[at];
          float& sum = weights[u64(entry.column) * a.outputs + o];
          sum = fmaf(entry.value, dy(start + r, o), sum);
        }
      }
    }
  }
}
