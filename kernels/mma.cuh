// The PTX instructions that feed the tensor cores, from sm_80 on. Shared memory goes by 32-bit
// addresses, and OFFSET is a constant that the instruction itself adds.
//
// In the layouts below, lane l of a warp has g = l / 4 and t = l % 4.
#pragma once
#include "common.cuh"

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts to copy SIZE bytes, past the registers. If `bytes` is 0, zeros arrive and nothing is read.
template <u32 OFFSET, u32 SIZE = 16>
DEVICE void cp_async(u32 to, const void* from, u32 bytes) {
  if constexpr (SIZE == 16) {
    asm volatile("cp.async.cg.shared.global [%0 + %3], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes), "n"(OFFSET)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0 + %3], [%1], %4, %2;" ::"r"(to), "l"(from),
                 "r"(bytes), "n"(OFFSET), "n"(SIZE)
                 : "memory");
  }
}

// Waits for this thread's copies. Other threads may read them only after a barrier.
DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Closes a group of this thread's copies, and waits until at most PENDING groups are under way.
DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <u32 PENDING>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads four matrices of 8 x 8 16-bit elements. Lanes 8m to 8m + 7 give the rows of matrix m. A
// lane gets elements 2t and 2t + 1 of row g of each matrix; or, if TRANSPOSED, of column g.
template <u32 OFFSET, bool TRANSPOSED = false>
DEVICE uint4 ldmatrix(u32 row) {
  uint4 m;
  if constexpr (TRANSPOSED) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4 + %5];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row), "n"(OFFSET)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4 + %5];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row), "n"(OFFSET)
                 : "memory");
  }
  return m;
}

// The same for two matrices, whose rows lanes 0 to 15 give.
template <bool TRANSPOSED>
DEVICE uint2 ldmatrix_x2(u32 row) {
  uint2 m;
  if constexpr (TRANSPOSED) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m.x), "=r"(m.y)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m.x), "=r"(m.y)
                 : "r"(row)
                 : "memory");
  }
  return m;
}

// Transposes one such matrix within the registers.
DEVICE u32 movmatrix(u32 matrix) {
  u32 transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(matrix));
  return transposed;
}

// The precisions of tensor.cuh.
struct F16;
struct Bf16;
struct Tf32;

// sum += a b, where a is 16 x 16 and b 16 x 8. In tf32 k ends at 8, and a register has element t
// where it here has 2t and 2t + 1.
//
//   a      x: row g, k = 2t and 2t + 1;  y: row g + 8;  z and w: the same in the second half of k
//   b      x: column g, k = 2t and 2t + 1;  y: the same in the second half of k
//   sum    x and y: row g, columns 2t and 2t + 1;  z and w: row g + 8
template <class P>
DEVICE void mma(float4& sum, uint4 a, uint2 b);

#define MMA(P, shape, type)                                                        \
  template <>                                                                      \
  DEVICE void mma<P>(float4 & sum, uint4 a, uint2 b) {                             \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type           \
                 ".f32 "                                                           \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)              \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));    \
  }
MMA(F16, "m16n8k16", "f16")
MMA(Bf16, "m16n8k16", "bf16")
MMA(Tf32, "m16n8k8", "tf32")
#undef MMA

// The exact product of a 16 x 64 matrix of u8 and a 64 x 8 matrix of s8, as two halves along k.
//
//   a      x: row g, k = 4t to 4t + 3;  y: row g + 8;  z and w: the same at k + 16
//   b      x: column g, k = 4t to 4t + 3;  y, z and w: the same at k + 16, k + 32 and k + 48
//   sum    x and y: row g, columns 2t and 2t + 1;  z and w: row g + 8
DEVICE int4 mma_u8_s8(const uint4 (&a)[2], uint4 b) {
  int4 sum;
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%12, %13}, {%16, %16, %16, %16};\n"
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%8, %9, %10, %11}, {%14, %15}, {%0, %1, %2, %3};"
      : "=&r"(sum.x), "=&r"(sum.y), "=&r"(sum.z), "=&r"(sum.w)
      : "r"(a[0].x), "r"(a[0].y), "r"(a[0].z), "r"(a[0].w), "r"(a[1].x), "r"(a[1].y), "r"(a[1].z),
        "r"(a[1].w), "r"(b.x), "r"(b.y), "r"(b.z), "r"(b.w), "r"(0));
  return sum;
}
