// Kernels that reverse 64 floats through shared memory. Each line with a PLANTED comment is where
// a mistake shows, and test_faults.py looks for that line in the message.
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#include <cassert>

constexpr unsigned COUNT = 64, ALL = 0xffffffffu;

#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out, unsigned wrong)

KERNEL(no_barrier) {
  __shared__ float staged[COUNT];
  staged[threadIdx.x] = in[threadIdx.x];  // PLANTED no_barrier
  if (!wrong) __syncthreads();
  out[threadIdx.x] = staged[COUNT - 1 - threadIdx.x];  // PLANTED no_barrier
}

KERNEL(fence_for_barrier) {
  __shared__ float staged[COUNT];
  staged[threadIdx.x] = in[threadIdx.x];  // PLANTED fence_for_barrier
  __threadfence_block();
  if (!wrong) __syncthreads();
  out[threadIdx.x] = staged[COUNT - 1 - threadIdx.x];  // PLANTED fence_for_barrier
}

// The results are right in some orders, so only the race check can be relied on.
KERNEL(early_overwrite) {
  __shared__ float staged[COUNT];
  staged[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = staged[COUNT - 1 - threadIdx.x];  // PLANTED early_overwrite
  if (!wrong) __syncthreads();
  staged[threadIdx.x] = 0.0f;  // PLANTED early_overwrite
}

KERNEL(two_writers) {
  __shared__ float last;
  if (threadIdx.x % 32 == 0) last = in[wrong * threadIdx.x];  // PLANTED two_writers
  __syncthreads();
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x] + 0.0f * last;
}

// Threads of different warps write neighbouring bytes, which is no race.
KERNEL(same_byte) {
  __shared__ unsigned char staged[COUNT];
  const unsigned t = threadIdx.x, other = COUNT - 1 - t;
  staged[t % 32 * 2 + (wrong ? 0 : t / 32)] = in[t];  // PLANTED same_byte
  __syncthreads();
  out[t] = staged[other % 32 * 2 + other / 32];
}

// All threads write the same value, which is allowed. Then one of them writes another.
KERNEL(same_then_other) {
  __shared__ float flag;
  flag = 0.0f;  // PLANTED same_then_other
  asm volatile("" ::: "memory");
  if (wrong && threadIdx.x % 32 == 31) flag = in[0];  // PLANTED same_then_other
  __syncthreads();
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x] + flag;
}

KERNEL(colliding_copies) {
  __shared__ float staged[COUNT];
  const unsigned t = threadIdx.x;
  __pipeline_memcpy_async(&staged[t & ~wrong], &in[t], 4);  // PLANTED colliding_copies
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[t] = staged[COUNT - 1 - t];
}

KERNEL(no_syncwarp) {
  __shared__ float staged[COUNT];
  staged[threadIdx.x] = in[threadIdx.x ^ 32];  // PLANTED no_syncwarp
  if (!wrong) __syncwarp();
  out[threadIdx.x] = staged[threadIdx.x ^ 31];  // PLANTED no_syncwarp
}

// One warp passes the data to the other through a named barrier.
KERNEL(early_arrival) {
  __shared__ float staged[COUNT];
  const unsigned lane = threadIdx.x % 32;
  if (threadIdx.x < 32) {
    if (wrong) asm volatile("bar.arrive 1, 64;" ::: "memory");
    for (unsigned i = lane; i < COUNT; i += 32) staged[i] = in[i];  // PLANTED early_arrival
    if (!wrong) asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    for (unsigned i = lane; i < COUNT; i += 32) out[i] = staged[63 - i];  // PLANTED early_arrival
  }
}

KERNEL(no_wait) {
  __shared__ float staged[COUNT];
  __pipeline_memcpy_async(&staged[threadIdx.x], &in[threadIdx.x], 4);  // PLANTED no_wait
  __pipeline_commit();
  if (!wrong) __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = staged[COUNT - 1 - threadIdx.x];  // PLANTED no_wait
}

KERNEL(short_wait) {
  __shared__ float staged[2][COUNT];
  for (auto& stage : staged) {
    __pipeline_memcpy_async(&stage[threadIdx.x], &in[threadIdx.x], 4);
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  __syncthreads();
  out[threadIdx.x] = staged[wrong][COUNT - 1 - threadIdx.x];  // PLANTED short_wait
}

KERNEL(wait_without_barrier) {
  __shared__ float staged[COUNT];
  __pipeline_memcpy_async(&staged[threadIdx.x], &in[threadIdx.x], 4);
  __pipeline_commit();
  __syncthreads();
  __pipeline_wait_prior(0);
  if (!wrong) __syncthreads();
  out[threadIdx.x] = staged[COUNT - 1 - threadIdx.x];  // PLANTED wait_without_barrier
}

KERNEL(read_past_the_end) {
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x + wrong];  // PLANTED read_past_the_end
}

KERNEL(write_before_the_start) {
  (out - wrong)[threadIdx.x] = in[COUNT - 1 - threadIdx.x];  // PLANTED write_before_the_start
}

// On a card this overrun would land in the next variable.
KERNEL(shared_overrun) {
  __shared__ float first[COUNT], second[COUNT];
  first[threadIdx.x] = second[threadIdx.x] = in[threadIdx.x] / 2;
  __syncthreads();
  const unsigned at = COUNT - 1 - threadIdx.x;
  out[threadIdx.x] = second[at] + first[at + wrong];  // PLANTED shared_overrun
}

KERNEL(dynamic_overrun) {
  extern __shared__ float dynamic[];
  dynamic[threadIdx.x + wrong] = in[threadIdx.x];  // PLANTED dynamic_overrun
  __syncthreads();
  out[threadIdx.x] = dynamic[COUNT - 1 - threadIdx.x];
}

KERNEL(local_overrun) {
  float own[COUNT];
  for (unsigned i = 0; i < COUNT; ++i) own[i] = in[i];
  out[threadIdx.x] = own[COUNT - 1 - threadIdx.x + wrong];  // PLANTED local_overrun
}

KERNEL(misaligned) {
  const float4 first = *reinterpret_cast<const float4*>(in + wrong);  // PLANTED misaligned
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x] + 0.0f * (first.x + first.y + first.z + first.w);
}

KERNEL(unwritten_shared) {
  __shared__ float staged[COUNT];
  if (!wrong || threadIdx.x != 5) staged[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = staged[COUNT - 1 - threadIdx.x];
}

KERNEL(divergent_shuffle) {
  float value = in[threadIdx.x ^ 32];
  if (threadIdx.x % 2 >= wrong) {
    value = __shfl_xor_sync(ALL, value, 31);  // PLANTED divergent_shuffle
  }
  out[threadIdx.x] = value;
}

KERNEL(early_return) {
  if (wrong && threadIdx.x >= 32) return;
  __syncthreads();  // PLANTED early_return
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x];
}

KERNEL(half_a_warp) {
  if (threadIdx.x % 2 >= wrong) __syncthreads();  // PLANTED half_a_warp
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x];
}

KERNEL(two_barriers) {
  if (wrong && threadIdx.x >= 32) {
    out[0] = 0.0f;
    __syncthreads();  // PLANTED two_barriers
    out[1] = 1.0f;
  } else {
    __syncthreads();  // PLANTED two_barriers
    out[threadIdx.x] = in[COUNT - 1 - threadIdx.x];
  }
}

KERNEL(endless) {
  while (wrong && *static_cast<const volatile float*>(in) != 0.0f) {
  }
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x];
}

KERNEL(assertion) {
  assert(!wrong);
  out[threadIdx.x] = in[COUNT - 1 - threadIdx.x];
}

__device__ void load_fragment(const float* in, float* out, unsigned offset, unsigned pitch) {
  namespace wmma = nvcuda::wmma;
  __shared__ __align__(32) __half matrix[17 * 32];
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> fragment;
  wmma::load_matrix_sync(fragment, matrix + offset, pitch);
  // Unwritten shared memory is NaN.
  if (__hisnan(fragment.x[0])) out[threadIdx.x] = in[COUNT - 1 - threadIdx.x];
  if (in[0] == 0.0f) matrix[threadIdx.x] = in[1];
}

KERNEL(wmma_start) { load_fragment(in, out, 8 * wrong, 32); }  // PLANTED wmma_start

// The CUDA programming guide allows a pitch of 48 bytes, and the PTX manual does not.
KERNEL(wmma_pitch) { load_fragment(in, out, 0, 32 - 8 * wrong); }  // PLANTED wmma_pitch

KERNEL(wmma_lanes) {
  load_fragment(in, out, threadIdx.x % 2 * 16 * wrong, 32);  // PLANTED wmma_lanes
}

KERNEL(wmma_divergent) {
  if (threadIdx.x % 2 >= wrong) load_fragment(in, out, 0, 32);  // PLANTED wmma_divergent
}

// It has no launch bounds, and keeps far more values live than 1,024 threads have registers for.
KERNEL(greedy) {
  float values[160];
#pragma unroll
  for (unsigned i = 0; i < 160; ++i) values[i] = in[i];
  for (unsigned round = 0; round < wrong; ++round) {
#pragma unroll
    for (unsigned i = 0; i < 160; ++i) values[i] = fmaf(values[i], values[(i + 7) % 160], 1.0f);
  }
#pragma unroll
  for (unsigned i = 0; i < 160; ++i) out[i] = values[i];
}
