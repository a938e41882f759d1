// Whole kernels in other people's styles: NVIDIA's CUB and cooperative groups, and everyday CUDA.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <mma.h>

#include <cstdio>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

#define KERNEL extern "C" __global__ void

constexpr int THREADS = 128, EACH = 4, COUNT = THREADS * EACH;
constexpr unsigned ALL = 0xffffffffu;

// `out` gets the sorted keys, their prefix sums, a histogram of their low bytes, and the largest.
KERNEL with_cub(const int* in, int* out) {
  using Sort = cub::BlockRadixSort<int, THREADS, EACH>;
  using Scan = cub::BlockScan<int, THREADS>;
  using Histogram = cub::BlockHistogram<unsigned char, THREADS, EACH, 256, cub::BLOCK_HISTO_ATOMIC>;
  using Reduce = cub::BlockReduce<int, THREADS>;
  __shared__ Sort::TempStorage sort;
  __shared__ Scan::TempStorage scan;
  __shared__ Histogram::TempStorage histogram;
  __shared__ Reduce::TempStorage reduce;
  __shared__ unsigned bins[256];
  int keys[EACH], sums[EACH];
  unsigned char bytes[EACH];
  for (int i = 0; i < EACH; ++i) bytes[i] = keys[i] = in[threadIdx.x * EACH + i];
  Sort(sort).Sort(keys);
  Scan(scan).InclusiveSum(keys, sums);
  Histogram(histogram).Histogram(bytes, bins);
  const int largest = Reduce(reduce).Reduce(keys, [](int a, int b) { return max(a, b); });
  __syncthreads();
  for (int i = 0; i < EACH; ++i) {
    out[threadIdx.x * EACH + i] = keys[i];
    out[COUNT + threadIdx.x * EACH + i] = sums[i];
  }
  for (int i = threadIdx.x; i < 256; i += THREADS) out[2 * COUNT + i] = bins[i];
  if (threadIdx.x == 0) out[2 * COUNT + 256] = largest;
}

// Each thread writes a row of results.
KERNEL across_lanes(const int* in, int (*out)[14]) {
  const int t = threadIdx.x, value = in[t];
  int* own = out[t];
  const auto eight = cg::tiled_partition<8>(cg::this_thread_block());
  own[0] = cg::reduce(eight, value, cg::plus<int>());
  own[1] = cg::inclusive_scan(eight, value);
  own[2] = __shfl_down_sync(ALL, value, 3, 16);
  own[3] = __shfl_sync(ALL, value, 5, 8);
  own[4] = __ballot_sync(ALL, value < 0);
  own[5] = __match_any_sync(ALL, value & 3);
  own[6] = __reduce_min_sync(ALL, value);
  own[7] = __all_sync(ALL, value > -990) + 2 * __any_sync(ALL, value > 990);
  own[8] = __syncthreads_count(value < 0);
  own[9] = __syncthreads_or(t == 40) + 2 * __syncthreads_and(t != 40);
  if (value & 1) {
    const auto odd = cg::coalesced_threads();
    own[10] = odd.thread_rank();
    own[11] = cg::reduce(odd, value, cg::greater<int>());
    __syncwarp();
  } else {
    own[12] = __activemask();
    __syncwarp();
  }
  own[13] = __shfl_xor_sync(ALL, value, 1);
}

struct Totals {
  int sum, least, most, flags, wrapped, locked, lock;
  float real;
  double wide;
  unsigned long long large;
};

KERNEL atomics(const int* in, Totals* totals) {
  __shared__ int sum;
  const int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, value);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&totals->sum, sum);
  atomicMin(&totals->least, value);
  atomicMax(&totals->most, value);
  atomicXor(&totals->flags, value);
  atomicInc(reinterpret_cast<unsigned*>(&totals->wrapped), 99);
  atomicAdd(&totals->real, value);
  atomicAdd(&totals->wide, value);
  atomicAdd(&totals->large, 1ull << 33);
  // Lanes of one warp compete for this lock, so its holder must run while the others spin.
  if (threadIdx.x < 3) {
    while (atomicCAS(&totals->lock, 0, 1)) {
    }
    __threadfence();
    *static_cast<volatile int*>(&totals->locked) += 1;
    __threadfence();
    atomicExch(&totals->lock, 0);
  }
}

// The reduction of older books, which relies on `volatile` within the last warp.
KERNEL textbook_sum(const int* in, int* out) {
  extern __shared__ int partial[];
  const int t = threadIdx.y * blockDim.x + threadIdx.x;
  partial[t] = in[t];
  __syncthreads();
  for (int half = THREADS / 2; half > 32; half /= 2) {
    if (t < half) partial[t] += partial[t + half];
    __syncthreads();
  }
  volatile int* last = partial;
  if (t < 32) {
    for (int half = 32; half > 0; half /= 2) last[t] += last[t + half];
  }
  if (t == 0) *out = partial[0];
}

__constant__ int primes[6] = {2, 3, 5, 7, 11, 13};

struct Pair {
  int quotient;
  short remainder;
};

__device__ __noinline__ Pair divide(const int* by, int value) {
  return {value / *by, short(value % *by)};
}

__device__ __noinline__ int collatz_steps(int value) {
  int steps = 0;
  for (; value > 1; ++steps) value = value % 2 ? 3 * value + 1 : value / 2;
  return steps;
}

// One pointer is to shared, local or global memory by the lane.
KERNEL calls_and_switches(const int* in, int* out) {
  __shared__ int shared[THREADS];
  const int t = threadIdx.x;
  int local = shared[t] = in[t];
  const int* divisor = t % 3 == 0 ? &shared[t] : t % 3 == 1 ? &local : &in[t];
  const int value = abs(divide(divisor, in[t] * in[t]).quotient);
  switch (value % 8) {
    case 0:
      out[t] = collatz_steps(value);
      break;
    case 1:
      out[t] = divide(&primes[t % 6], value).remainder;
      break;
    case 2:
      out[t] = value * value;
      break;
    case 3:
      return;
    case 4:
      out[t] = -value;
      break;
    case 5:
      out[t] = value >> 2;
      break;
    case 6:
      out[t] = value ^ t;
      break;
    default:
      out[t] = primes[value % 6];
  }
}

__device__ __noinline__ int exchange(int value) {
  __shared__ int kept[THREADS];
  const int old = kept[threadIdx.x];
  kept[threadIdx.x] = value;
  return old;
}

// None of these is a mistake. The maximum starts from a plain read, as NVIDIA's own loops do.
KERNEL allowed(const int* in, int (*out)[3]) {
  __shared__ int largest, staged[THREADS];
  const int t = threadIdx.x, value = in[t];
  const cg::thread_block block = cg::this_thread_block();
  exchange(value);
  out[t][0] = exchange(0);
  if (t == 0) largest = 0;
  block.sync();
  for (int seen = largest, old; seen < value; seen = old) {
    old = atomicCAS(&largest, seen, value);
  }
  if (value & 1) {
    staged[t] = value;
    block.sync();
    out[t][1] = largest + staged[t ^ 32];
  } else {
    staged[t] = -value;
    asm volatile("barrier.sync 0;" ::: "memory");
    out[t][1] = largest - staged[t ^ 32];
  }
  out[t][2] = cg::reduce(cg::tiled_partition<64>(block), value, cg::plus<int>());
}

KERNEL prints(const int* in) {
  if (threadIdx.x == 2)
    printf("%s %d: %5.2f%% of %llx\n", "thread", threadIdx.x, in[0] / 8.0f, 1ull << 40);
}

// C += A B, with A by rows and B and C by columns.
template <int M, int N, int K, class T, class Sum>
__device__ void product(const T* a, const T* b, Sum* c) {
  wmma::fragment<wmma::matrix_a, M, N, K, T, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, T, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
  wmma::load_matrix_sync(left, a, K);
  wmma::load_matrix_sync(right, b, K);
  wmma::load_matrix_sync(sum, c, M, wmma::mem_col_major);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(c, sum, M, wmma::mem_col_major);
}

#define PRODUCT(name, M, N, K, T, Sum) \
  KERNEL name(const T* a, const T* b, Sum* c) { product<M, N, K>(a, b, c); }
PRODUCT(wmma_wide, 8, 32, 16, __half, float)
PRODUCT(wmma_tall, 32, 8, 16, __half, __half)
PRODUCT(wmma_bytes, 16, 16, 16, signed char, int)
PRODUCT(wmma_doubles, 8, 8, 4, double, double)
