// A stand-in libcuda.so, at least as strict as a card. It serves one host thread and one stream.
// Work is queued, and runs only at a synchronisation, so that a missing one shows.
#include "driver.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "registry.h"

namespace emulator {
namespace {

std::deque<Module>& modules() {
  static std::deque<Module> all;
  return all;
}

struct Card {
  int architecture;  // 0 for a machine with a driver but no card
  size_t shared_limit, memory;
  int multiprocessors, driver;
};

Card chosen_card() {
  const std::string name = setting("EMULATOR_CARD", "sm_90");
  const size_t memory = std::stoull(setting("EMULATOR_MEMORY_MB", "4096")) << 20;
  const int driver = std::stoi(setting("EMULATOR_DRIVER", "13990"));
  if (name == "sm_90") return {90, 227 << 10, memory, 132, driver};
  if (name == "sm_86") return {86, 99 << 10, memory, 28, driver};
  if (name == "sm_75") return {75, 64 << 10, memory, 40, driver};
  return {0, 0, 0, 0, driver};
}

constexpr size_t SHARED_WITHOUT_OPT_IN = 48 << 10;

using Work = std::vector<std::function<void()>>;

const Card card = chosen_card();
bool initialised;
thread_local Handle current_context;
char the_context, the_stream;
Status sticky = SUCCESS;  // a failed kernel ruins the context, as on a card
Work queue;
std::optional<Work> capture;
bool capture_broken;
std::map<Address, size_t> allocations;
size_t allocated;

Status refuse(Status status, const std::string& why) {
  std::fprintf(stderr, "emulator: %s\n", why.c_str());
  return status;
}

// Appends a line to EMULATOR_LOG the first time that it happens, so that tests can see what ran.
void log_once(const std::string& line) {
  static const std::string path = setting("EMULATOR_LOG", "");
  static std::set<std::string> seen;
  if (path.empty() || !seen.insert(line).second) return;
  if (FILE* file = std::fopen(path.c_str(), "a")) {
    std::fprintf(file, "%s\n", line.c_str());
    std::fclose(file);
  }
}

Status usable(Handle stream) {
  if (!initialised) return NOT_INITIALIZED;
  if (current_context != &the_context) return INVALID_CONTEXT;
  if (stream != &the_stream) return refuse(INVALID_VALUE, "not the stream that was created");
  return sticky;
}

Status outside_capture(Handle stream, const char* call) {
  if (const Status status = usable(stream)) return status;
  if (!capture) return SUCCESS;
  capture_broken = true;
  return refuse(STREAM_CAPTURE_UNSUPPORTED, std::string(call) + " during graph capture");
}

Status in_bounds(Address address, size_t bytes) {
  auto found = allocations.upper_bound(address);
  if (found != allocations.begin() && (--found, address + bytes <= found->first + found->second)) {
    return SUCCESS;
  }
  return refuse(INVALID_VALUE, "a copy or fill lies outside every allocation");
}

Status submit(std::function<void()> work) {
  (capture ? *capture : queue).push_back(std::move(work));
  return SUCCESS;
}

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

Status check_launch(const Kernel& kernel, Dim grid, Dim block, size_t shared) {
  const Facts& facts = kernel.facts;
  const auto no = [&](Status status, const char* why) {
    return refuse(status, std::string(facts.name) + ": " + why);
  };
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (kernel.argument_bytes != facts.parameter_bytes) {
    return no(INVALID_VALUE, "the PTX takes parameters of another size");
  }
  if (threads == 0 || threads > 1024 || block.z > 64) return no(INVALID_VALUE, "bad block size");
  if (threads > facts.max_threads) return no(INVALID_VALUE, "block exceeds __launch_bounds__");
  if (!grid.x || !grid.y || !grid.z || grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535) {
    return no(INVALID_VALUE, "bad grid size");
  }
  // Registers go to whole warps, eight to a thread at a time.
  if ((threads + 31) / 32 * 32 * ((facts.registers + 7) / 8 * 8) > 65536) {
    return no(LAUNCH_OUT_OF_RESOURCES, "too many registers");
  }
  const size_t allowed = kernel.dynamic_shared_allowed;
  if (shared > (allowed ? allowed : SHARED_WITHOUT_OPT_IN - facts.static_shared)) {
    return no(INVALID_VALUE, "too much shared memory; above 48 KB it needs an opt-in");
  }
  return SUCCESS;
}

}  // namespace

bool add_module(Module module) {
  modules().push_back(std::move(module));
  return true;
}

}  // namespace emulator

using namespace emulator;

#define TRY(call) \
  if (const Status status = (call)) return status

Status cuInit(unsigned) {
  initialised = card.architecture != 0;
  return initialised ? SUCCESS : NO_DEVICE;
}

Status cuDriverGetVersion(int* version) { return *version = card.driver, SUCCESS; }

Status cuGetErrorName(Status, const char** name) { return *name = "EMULATED", SUCCESS; }

Status cuGetErrorString(Status, const char** text) {
  return *text = "refused by the stand-in driver", SUCCESS;
}

Status cuDeviceGetCount(int* count) { return *count = 1, initialised ? SUCCESS : NOT_INITIALIZED; }

Status cuDeviceGet(int* device, int ordinal) {
  if (!initialised) return NOT_INITIALIZED;
  return *device = 0, ordinal == 0 ? SUCCESS : INVALID_DEVICE;
}

Status cuDeviceGetName(char* name, int length, int) {
  return std::snprintf(name, length, "emulator"), SUCCESS;
}

Status cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 16:  // MULTIPROCESSOR_COUNT
      return *value = card.multiprocessors, SUCCESS;
    case 75:  // COMPUTE_CAPABILITY_MAJOR
      return *value = card.architecture / 10, SUCCESS;
    case 76:  // COMPUTE_CAPABILITY_MINOR
      return *value = card.architecture % 10, SUCCESS;
    case 97:  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
      return *value = card.shared_limit, SUCCESS;
    case 115:  // MEMORY_POOLS_SUPPORTED
      return *value = 1, SUCCESS;
    default:
      return refuse(INVALID_VALUE, "attribute " + std::to_string(attribute) + " is not emulated");
  }
}

Status cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = card.memory, SUCCESS; }

Status cuDevicePrimaryCtxRetain(Handle* context, int) {
  if (!initialised) return NOT_INITIALIZED;
  return *context = &the_context, card.memory ? SUCCESS : OUT_OF_MEMORY;
}

Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Status cuCtxGetCurrent(Handle* context) { return *context = current_context, SUCCESS; }
Status cuCtxSetCurrent(Handle context) { return current_context = context, SUCCESS; }

Status cuStreamCreate(Handle* stream, unsigned) {
  return *stream = &the_stream, usable(&the_stream);
}

Status cuStreamDestroy_v2(Handle stream) { return cuStreamSynchronize(stream); }

Status cuStreamSynchronize(Handle stream) {
  TRY(outside_capture(stream, "a synchronisation"));
  for (const auto& work : queue) {
    if (sticky == SUCCESS) work();
  }
  queue.clear();
  return sticky;
}

struct EventState {
  bool can_time;
  std::optional<std::chrono::steady_clock::time_point> reached;
};
using Event = std::shared_ptr<EventState>;

Status cuEventCreate(Handle* event, unsigned flags) {
  constexpr unsigned DISABLE_TIMING = 2;
  *event = new Event(new EventState{!(flags & DISABLE_TIMING), std::nullopt});
  return usable(&the_stream);
}

Status cuEventRecord(Handle event, Handle stream) {
  TRY(outside_capture(stream, "recording an event"));
  return submit(
      [state = *static_cast<Event*>(event)] { state->reached = std::chrono::steady_clock::now(); });
}

Status cuEventSynchronize(Handle) { return cuStreamSynchronize(&the_stream); }

Status cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  const EventState &from = **static_cast<Event*>(start), &to = **static_cast<Event*>(end);
  if (!from.can_time || !to.can_time) return refuse(INVALID_HANDLE, "the event cannot time");
  if (!from.reached || !to.reached) return NOT_READY;
  *milliseconds = std::chrono::duration<float, std::milli>(*to.reached - *from.reached).count();
  return SUCCESS;
}

Status cuEventDestroy_v2(Handle event) { return delete static_cast<Event*>(event), SUCCESS; }

Status cuMemAllocAsync(Address* address, size_t bytes, Handle stream) {
  TRY(outside_capture(stream, "an allocation"));
  void* memory = bytes <= card.memory - allocated ? poisoned(bytes, 256) : nullptr;
  if (!memory) return OUT_OF_MEMORY;
  *address = reinterpret_cast<Address>(memory);
  allocations[*address] = bytes;
  allocated += bytes;
  return SUCCESS;
}

Status cuMemFreeAsync(Address address, Handle stream) {
  TRY(outside_capture(stream, "a free"));
  const auto found = allocations.find(address);
  if (found == allocations.end()) return refuse(INVALID_VALUE, "a free of an unknown address");
  const size_t bytes = found->second;
  allocated -= bytes;
  allocations.erase(found);
  return submit([=] { std::free(std::memset(pointer(address), 0xff, bytes)); });
}

Status cuMemsetD8Async(Address address, unsigned char value, size_t bytes, Handle stream) {
  TRY(usable(stream));
  TRY(in_bounds(address, bytes));
  return submit([=] { std::memset(pointer(address), value, bytes); });
}

Status cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream) {
  TRY(outside_capture(stream, "a copy from pageable memory"));
  TRY(in_bounds(to, bytes));
  // The real driver stages pageable memory before it returns, too.
  std::string staged(static_cast<const char*>(from), bytes);
  return submit(
      [=, staged = std::move(staged)] { std::memcpy(pointer(to), staged.data(), bytes); });
}

Status cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream) {
  TRY(outside_capture(stream, "a copy to pageable memory"));
  TRY(in_bounds(from, bytes));
  return submit([=] { std::memcpy(to, pointer(from), bytes); });
}

Status cuModuleLoadData(Handle* handle, const void* ptx) {
  TRY(outside_capture(&the_stream, "loading a module"));
  for (Module& module : modules()) {
    if (std::strcmp(module.ptx, static_cast<const char*>(ptx)) != 0) continue;
    if (module.cuda_version > card.driver) return UNSUPPORTED_PTX_VERSION;
    if (module.architecture > card.architecture) return NO_BINARY_FOR_GPU;
    return *handle = &module, SUCCESS;
  }
  return refuse(INVALID_PTX, "this is not the PTX that the stand-in driver was built with");
}

Status cuModuleUnload(Handle) { return SUCCESS; }

Status cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  for (Kernel& kernel : static_cast<Module*>(module)->kernels) {
    if (std::strcmp(kernel.facts.name, name) == 0) return *function = &kernel, SUCCESS;
  }
  return NOT_FOUND;
}

Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  Kernel& kernel = *static_cast<Kernel*>(function);
  if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES) return refuse(INVALID_VALUE, "not emulated");
  if (value < 0 || value + kernel.facts.static_shared > card.shared_limit) {
    return refuse(INVALID_VALUE, "more shared memory than the card has");
  }
  kernel.dynamic_shared_allowed = value;
  return SUCCESS;
}

Status cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Handle stream, void** parameters, void**) {
  TRY(usable(stream));
  const Kernel* kernel = static_cast<Kernel*>(function);
  const Dim grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
  TRY(check_launch(*kernel, grid, block, shared_bytes));
  // The arguments are frozen here, in a graph as well.
  const std::string arguments(static_cast<const char*>(parameters[0]), kernel->argument_bytes);
  return submit([=] {
    log_once(kernel->facts.name);
    const std::string fault = run_grid(kernel->body, arguments.data(), grid, block, shared_bytes);
    if (!fault.empty()) sticky = refuse(LAUNCH_FAILED, kernel->facts.name + (": " + fault));
  });
}

Status cuStreamBeginCapture_v2(Handle stream, int) {
  TRY(usable(stream));
  if (capture) return ILLEGAL_STATE;
  capture.emplace();
  capture_broken = false;
  return SUCCESS;
}

Status cuStreamEndCapture(Handle stream, Handle* graph) {
  TRY(usable(stream));
  if (!capture) return ILLEGAL_STATE;
  *graph = capture_broken ? nullptr : new Work(std::move(*capture));
  capture.reset();
  return capture_broken ? STREAM_CAPTURE_INVALIDATED : SUCCESS;
}

// An executable graph that is destroyed in flight lives until its launches have run.
using Executable = std::shared_ptr<const Work>;

Status cuGraphInstantiateWithFlags(Handle* executable, Handle graph, uint64_t) {
  *executable = new Executable(std::make_shared<Work>(*static_cast<Work*>(graph)));
  return SUCCESS;
}

Status cuGraphLaunch(Handle executable, Handle stream) {
  TRY(outside_capture(stream, "a graph launch"));
  return submit([nodes = *static_cast<Executable*>(executable)] {
    log_once("(graph)");
    for (const auto& work : *nodes) {
      if (sticky == SUCCESS) work();
    }
  });
}

Status cuGraphDestroy(Handle graph) { return delete static_cast<Work*>(graph), SUCCESS; }

Status cuGraphExecDestroy(Handle executable) {
  return delete static_cast<Executable*>(executable), SUCCESS;
}
