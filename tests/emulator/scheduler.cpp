// A warp runs as far as it can, up to the next block barrier, before another warp starts; and a
// lane as far as the next shuffle. That is the widest skew that a card may show, so a missing
// barrier reads poisoned or stale memory. EMULATOR_ORDER sets the order of blocks, warps and lanes.
#include "scheduler.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "fiber.h"

namespace emulator {

Dim thread_index, block_index, block_size, grid_size;

std::string setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

void* poisoned(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) return nullptr;
  return std::memset(memory, 0xff, bytes);
}

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;

enum class State { AT_BARRIER, AT_SHUFFLE, DONE };

struct Thread {
  Fiber fiber;
  Dim index;
  State state;
  Site site;
  unsigned shuffles;
  uint64_t offered[2];  // a lane is never more than one shuffle ahead of another
};

Thread threads[MAX_THREADS];
Thread* running;
Fiber scheduler;
Body body;
const void* arguments;
std::string fault;
std::vector<std::pair<const void*, void*>> statics;
void* dynamic;

// "FILE:LINE" of a barrier to skip, so that tests can show that its loss is noticed.
const std::string dropped = setting("EMULATOR_DROP_BARRIER", "");
const std::string order_name = setting("EMULATOR_ORDER", "shuffled");

std::vector<unsigned> in_order(size_t count) {
  static std::minstd_rand random(1);
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (order_name == "backward") std::reverse(order.begin(), order.end());
  if (order_name == "shuffled") std::shuffle(order.begin(), order.end(), random);
  return order;
}

std::string describe(Site site) {
  const char* slash = std::strrchr(site.file, '/');
  return std::string(slash ? slash + 1 : site.file) + ":" + std::to_string(site.line);
}

Dim unflatten(unsigned index, Dim size) {
  return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

void wait(State state, Site site) {
  running->state = state;
  running->site = site;
  running->fiber.switch_to(scheduler);
}

void thread_main() {
  body(arguments);
  wait(State::DONE, {"", 0});
}

// If any of these threads waits in `state`, all must, and at one place.
bool all_wait(const Thread* begin, const Thread* end, State state) {
  const Thread* first = std::find_if(begin, end, [&](auto& t) { return t.state == state; });
  if (first == end) return false;
  const bool together = std::all_of(
      begin, end, [&](auto& t) { return t.state == state && t.site.line == first->site.line; });
  if (!together && fault.empty()) {
    fault = state == State::AT_SHUFFLE ? "divergent shuffle at " : "divergent barrier at ";
    fault += describe(first->site);
  }
  return together;
}

void run_warp(Thread* warp, unsigned size, const std::vector<unsigned>& lanes) {
  for (;;) {
    for (const unsigned lane : lanes) {
      if (lane >= size) continue;
      running = warp + lane;
      thread_index = running->index;
      scheduler.switch_to(running->fiber);
    }
    if (!all_wait(warp, warp + size, State::AT_SHUFFLE)) return;
    if (size < WARP) fault = "shuffle in a warp that is not whole at " + describe(warp->site);
    if (!fault.empty()) return;
  }
}

void run_block(unsigned size, size_t dynamic_bytes) {
  dynamic = poisoned(dynamic_bytes, 32);
  for (unsigned t = 0; t < size; ++t) {
    threads[t].fiber.start(thread_main, t);
    threads[t].shuffles = 0;
  }
  do {
    const std::vector<unsigned> lanes = in_order(WARP);
    for (const unsigned warp : in_order((size + WARP - 1) / WARP)) {
      if (fault.empty()) run_warp(threads + warp * WARP, std::min(WARP, size - warp * WARP), lanes);
    }
  } while (fault.empty() && all_wait(threads, threads + size, State::AT_BARRIER));
  std::free(dynamic);
  for (const auto& entry : statics) std::free(entry.second);
  statics.clear();
}

}  // namespace

std::string run_grid(Body kernel, const void* values, Dim grid, Dim block, size_t dynamic_bytes) {
  if (order_name != "forward" && order_name != "backward" && order_name != "shuffled") {
    return "EMULATOR_ORDER must be forward, backward or shuffled";
  }
  body = kernel;
  arguments = values;
  grid_size = grid;
  block_size = block;
  fault.clear();
  const unsigned size = block.x * block.y * block.z;
  for (unsigned t = 0; t < size; ++t) threads[t].index = unflatten(t, block);
  for (const unsigned index : in_order(size_t{grid.x} * grid.y * grid.z)) {
    block_index = unflatten(index, grid);
    run_block(size, dynamic_bytes);
    if (!fault.empty()) break;
  }
  return fault;
}

void barrier(Site site) {
  if (dropped.empty() || describe(site) != dropped) wait(State::AT_BARRIER, site);
}

uint64_t exchange(unsigned mask, uint64_t value, unsigned source_lane, Site site) {
  if (mask != 0xffffffffu) fault = "only shuffles of all lanes are emulated, at " + describe(site);
  Thread* self = running;
  const unsigned side = self->shuffles++ % 2;
  self->offered[side] = value;
  wait(State::AT_SHUFFLE, site);
  return threads[(self - threads) / WARP * WARP + source_lane].offered[side];
}

void* static_shared(const void* key, size_t bytes, size_t alignment) {
  for (const auto& entry : statics) {
    if (entry.first == key) return entry.second;
  }
  return statics.emplace_back(key, poisoned(bytes, std::max<size_t>(alignment, 16))).second;
}

void* dynamic_shared() { return dynamic; }

void report(const char* mistake, Site site) {
  if (fault.empty()) fault = mistake + (" at " + describe(site));
}

}  // namespace emulator
