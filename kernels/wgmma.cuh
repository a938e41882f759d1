// Hopper's warpgroup MMA and bulk copies. Only files whose names end in _sm90a may use them.
//
// A warpgroup is four warps. Its MMA reads both operands from shared memory, and runs while the
// warps go on. Warp w holds rows 16w to 16w + 15 of the sums, as a row of the sums of `mma`.
#pragma once
#include "hopper.cuh"

constexpr u32 WARPGROUP = 4 * WARP;

// An operand in shared memory, whose lines have LINE bytes of k. They come in eights, which are
// STRIDE bytes apart. Adding 1 to it moves it on by 16 bytes.
template <u32 LINE, u32 STRIDE>
DEVICE u64 descriptor(u32 address) {
  static_assert(LINE == 128 || LINE == 64);
  constexpr u64 SWIZZLE = LINE == 128 ? 1 : 2;
  return (address & 0x3ffff) >> 4 | 1ull << 16 | u64(STRIDE / 16) << 32 | SWIZZLE << 62;
}

// Where the MMA looks for a 16-byte chunk of such a line.
template <u32 LINE>
DEVICE u32 swizzled(u32 line, u32 chunk) {
  return line % 8 * LINE + 16 * (chunk ^ (line % 8 * LINE / 128));
}

// sums = a b, or with ADDS sums += a b. `a` has 64 lines, `b` has 8 COUNT, and k is 32 bytes.
template <class P, u32 COUNT>
struct WarpgroupMma;

#define SUM(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define FOUR_SUMS(i) SUM(i), SUM(i + 1), SUM(i + 2), SUM(i + 3)
#define SUMS(i) FOUR_SUMS(i), FOUR_SUMS(i + 4), FOUR_SUMS(i + 8), FOUR_SUMS(i + 12)
#define LOW_NAMES                                                                              \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, " \
  "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, " \
  "%56, %57, %58, %59, %60, %61, %62, %63"
#define HIGH_NAMES                                                                             \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
  "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, " \
  "%100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, " \
  "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define NARROW "{" LOW_NAMES "}, %64, %65, %66, 1, 1"
#define WIDE "{" LOW_NAMES ", " HIGH_NAMES "}, %128, %129, %130, 1, 1"
#define WGMMA(P, COUNT, shape, operands, ...)                             \
  template <>                                                             \
  struct WarpgroupMma<P, COUNT> {                                         \
    template <bool ADDS>                                                  \
    DEVICE static void start(float4 (&sums)[COUNT], u64 a, u64 b) {       \
      asm volatile("wgmma.mma_async.sync.aligned." shape " " operands ";" \
                   : __VA_ARGS__                                          \
                   : "l"(a), "l"(b), "n"(u32(ADDS)));                     \
    }                                                                     \
  };
// The 16-bit forms also say that neither operand is transposed.
WGMMA(F16, 16, "m64n128k16.f32.f16.f16", NARROW ", 0, 0", SUMS(0))
WGMMA(F16, 32, "m64n256k16.f32.f16.f16", WIDE ", 0, 0", SUMS(0), SUMS(16))
WGMMA(Bf16, 16, "m64n128k16.f32.bf16.bf16", NARROW ", 0, 0", SUMS(0))
WGMMA(Bf16, 32, "m64n256k16.f32.bf16.bf16", WIDE ", 0, 0", SUMS(0), SUMS(16))
WGMMA(Tf32, 16, "m64n128k8.f32.tf32.tf32", NARROW, SUMS(0))
WGMMA(Tf32, 32, "m64n256k8.f32.tf32.tf32", WIDE, SUMS(0), SUMS(16))

// It comes between any other use of the sums' registers and an MMA.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a group of MMAs, and waits until at most PENDING groups are under way.
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <u32 PENDING>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Waits for all of them, and keeps the compiler from reading the sums any sooner.
template <u32 COUNT>
DEVICE void wgmma_wait_for(float4 (&sums)[COUNT]) {
  wgmma_wait<0>();
#pragma unroll
  for (u32 i = 0; i < COUNT; ++i) asm volatile("" : SUM(i)::"memory");
}

#undef WGMMA
#undef WIDE
#undef NARROW
#undef HIGH_NAMES
#undef LOW_NAMES
#undef SUMS
#undef FOUR_SUMS
#undef SUM

// A warpgroup gives registers back to its block, or waits until it can take them from there.
template <u32 REGISTERS>
DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <u32 REGISTERS>
DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Starts to copy bytes from global memory, which count on the mbarrier as they land.
DEVICE void bulk_copy(u32 to, const u8* from, u32 bytes, const Mbarrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(shared_address(&landed))
      : "memory");
}

// The same for both blocks of a cluster of two, with one read.
DEVICE void bulk_copy_to_both(u32 to, const u8* from, u32 bytes, const Mbarrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(shared_address(&landed)), "h"(u16(3))
      : "memory");
}
