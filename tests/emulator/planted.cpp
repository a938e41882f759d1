// Kernels and driver calls with planted mistakes. `planted NAME` makes one mistake, and exits with
// 0 only if nothing noticed it. `planted none` makes none.
#include <cstdio>
#include <functional>
#include <map>
#include <string>

#include "cuda_shim.h"
#include "driver.h"

// After the shim, as in the kernels' own translation units.
#include "common.cuh"

enum Mistake : u32 {
  NO_MISTAKE,
  NO_BARRIER,
  GLOBAL_OVERRUN,
  SHARED_OVERRUN,
  DYNAMIC_OVERRUN,
  MISALIGNED,
  DIVERGENT_SHUFFLE,
  DIVERGENT_BARRIER,
  UNWRITTEN_SHARED,
  WMMA_POINTER,
  WMMA_PITCH,
  WMMA_LANES_DISAGREE,
  WMMA_DIVERGENT,
};

constexpr u32 COUNT = 64;

struct ReverseArgs {
  const float* in;
  float* out;
  u64 mistake;
};

struct Staging {
  float of[COUNT];
};

struct alignas(32) Matrix {
  __half of[17][24];
};

// Loads a fragment, and throws it away.
DEVICE void load_fragment(u64 mistake) {
  namespace wmma = nvcuda::wmma;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> fragment;
  const __half* start = block_shared<Matrix>().of[0];
  if (mistake == WMMA_POINTER) start += 8;
  if (mistake == WMMA_LANES_DISAGREE) start += threadIdx.x % 2 * 16;
  if (mistake == WMMA_DIVERGENT && threadIdx.x % 2) return;
  wmma::load_matrix_sync(fragment, start, mistake == WMMA_PITCH ? 20 : 24);
}

// out = in, reversed through shared memory. A stray read's value is thrown away, so only a
// sanitiser can see it.
KERNEL(COUNT) reverse(ReverseArgs a) {
  float* staged = block_shared<Staging>().of;
  const u32 t = threadIdx.x;
  [[maybe_unused]] volatile float stray = 0;
  load_fragment(a.mistake);
  if (a.mistake != UNWRITTEN_SHARED || t != 5) staged[t] = a.in[t];
  if (a.mistake == GLOBAL_OVERRUN) stray = a.in[t + 1];
  if (a.mistake == SHARED_OVERRUN) stray = staged[t + 1];
  if (a.mistake == DYNAMIC_OVERRUN) stray = dynamic_shared()[t + 1];
  if (a.mistake == MISALIGNED) stray = load4(a.in + 1).x;
  if (a.mistake == DIVERGENT_SHUFFLE && t % 2) stray = warp_sum(1.0f);
  if (a.mistake == DIVERGENT_BARRIER && t >= WARP) return;
  if (a.mistake != NO_BARRIER) __syncthreads();
  a.out[t] = staged[COUNT - 1 - t];
}

struct Plan {
  Mistake mistake = NO_MISTAKE;
  const char* ptx = "planted";
  const char* entry = "reverse";
  unsigned blocks = 1, threads = COUNT, shared = COUNT;
  int opt_in = 0;
  size_t copied = COUNT * sizeof(float);
  bool synchronise = true, allocate_in_capture = false;
};

#define MUST(call)                                       \
  if (const Status status = (call)) {                    \
    std::fprintf(stderr, "%s gave %d\n", #call, status); \
    return 1;                                            \
  }

int run(const Plan& plan) {
  const size_t size = sizeof(ReverseArgs);
  emulator::add_module({"planted",
                        12000,
                        80,
                        {emulator::kernel<reverse>({"reverse", size, COUNT, 32, sizeof(Staging)}),
                         emulator::kernel<reverse>({"greedy", size, 1024, 255, sizeof(Staging)}),
                         emulator::kernel<reverse>({"misfit", size + 8, COUNT, 32, 0})}});
  Handle context, stream, module, function, graph, executable;
  Address in, out, spare;
  float values[COUNT + 1], reversed[COUNT] = {};
  for (u32 i = 0; i <= COUNT; ++i) values[i] = i + 1;

  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  MUST(cuStreamCreate(&stream, 1));
  MUST(cuModuleLoadData(&module, plan.ptx));
  MUST(cuModuleGetFunction(&function, module, plan.entry));
  if (plan.opt_in) MUST(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, plan.opt_in));
  MUST(cuMemAllocAsync(&in, sizeof reversed, stream));
  MUST(cuMemAllocAsync(&out, sizeof reversed, stream));
  MUST(cuMemcpyHtoDAsync_v2(in, values, plan.copied, stream));

  ReverseArgs arguments = {reinterpret_cast<float*>(in), reinterpret_cast<float*>(out),
                           plan.mistake};
  void* parameters[] = {&arguments};
  MUST(cuStreamBeginCapture_v2(stream, 1));
  if (plan.allocate_in_capture) MUST(cuMemAllocAsync(&spare, 4, stream));
  MUST(cuLaunchKernel(function, plan.blocks, 1, 1, plan.threads, 1, 1, plan.shared, stream,
                      parameters, nullptr));
  MUST(cuStreamEndCapture(stream, &graph));
  MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
  MUST(cuGraphLaunch(executable, stream));
  MUST(cuMemcpyDtoHAsync_v2(reversed, out, sizeof reversed, stream));
  if (plan.synchronise) MUST(cuStreamSynchronize(stream));

  for (u32 i = 0; i < COUNT; ++i) {
    if (reversed[i] == values[COUNT - 1 - i]) continue;
    std::fprintf(stderr, "wrong result: element %u is %g\n", i, reversed[i]);
    return 1;
  }
  return 0;
}

int main(int count, char** words) {
  const std::map<std::string, std::function<void(Plan&)>> mistakes = {
      {"none", [](Plan& p) { p.shared = p.opt_in = 64 << 10; }},
      {"no-barrier", [](Plan& p) { p.mistake = NO_BARRIER; }},
      {"global-overrun", [](Plan& p) { p.mistake = GLOBAL_OVERRUN; }},
      {"shared-overrun", [](Plan& p) { p.mistake = SHARED_OVERRUN; }},
      {"dynamic-overrun", [](Plan& p) { p.mistake = DYNAMIC_OVERRUN; }},
      {"misaligned", [](Plan& p) { p.mistake = MISALIGNED; }},
      {"divergent-shuffle", [](Plan& p) { p.mistake = DIVERGENT_SHUFFLE; }},
      {"divergent-barrier", [](Plan& p) { p.mistake = DIVERGENT_BARRIER; }},
      {"unwritten-shared", [](Plan& p) { p.mistake = UNWRITTEN_SHARED; }},
      {"wmma-pointer", [](Plan& p) { p.mistake = WMMA_POINTER; }},
      {"wmma-pitch", [](Plan& p) { p.mistake = WMMA_PITCH; }},
      {"wmma-lanes-disagree", [](Plan& p) { p.mistake = WMMA_LANES_DISAGREE; }},
      {"wmma-divergent", [](Plan& p) { p.mistake = WMMA_DIVERGENT; }},
      {"foreign-ptx", [](Plan& p) { p.ptx = "other"; }},
      {"parameter-size", [](Plan& p) { p.entry = "misfit"; }},
      {"registers", [](Plan& p) { p.entry = "greedy", p.threads = 512; }},
      {"launch-bounds", [](Plan& p) { p.threads = 2 * COUNT; }},
      {"empty-grid", [](Plan& p) { p.blocks = 0; }},
      {"no-opt-in", [](Plan& p) { p.shared = 64 << 10; }},
      {"opt-in-too-large", [](Plan& p) { p.opt_in = 300 << 10; }},
      {"long-copy", [](Plan& p) { p.copied += sizeof(float); }},
      {"no-synchronisation", [](Plan& p) { p.synchronise = false; }},
      {"allocate-in-capture", [](Plan& p) { p.allocate_in_capture = true; }},
  };
  const auto found = count == 2 ? mistakes.find(words[1]) : mistakes.end();
  if (found == mistakes.end()) return std::fprintf(stderr, "usage: planted MISTAKE\n"), 2;
  Plan plan;
  found->second(plan);
  return run(plan);
}
