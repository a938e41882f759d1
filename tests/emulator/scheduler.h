// Runs a kernel on the CPU, one block at a time, with a fiber for each CUDA thread.
#pragma once
#include <cstddef>
#include <cstdint>
#include <string>

namespace emulator {

struct Dim {
  unsigned x, y, z;
};

// A place in a kernel's source.
struct Site {
  const char* file;
  int line;
};

using Body = void (*)(const void* arguments);

// Returns what went wrong, or an empty string.
std::string run_grid(Body body, const void* arguments, Dim grid, Dim block, size_t dynamic_bytes);

// For the running thread.
extern Dim thread_index, block_index, block_size, grid_size;
void barrier(Site site);
uint64_t exchange(unsigned mask, uint64_t value, unsigned source_lane, Site site);
void* static_shared(const void* key, size_t bytes, size_t alignment);
void* dynamic_shared();
// Fails the launch, once the warp next waits.
void report(const char* mistake, Site site);

// Memory of exactly this size, so that AddressSanitizer guards both ends. Every byte is 0xff:
// NaN as a float, and far out of range as an index.
void* poisoned(size_t bytes, size_t alignment);

// An environment variable, or the fallback.
std::string setting(const char* name, const char* fallback);

}  // namespace emulator
