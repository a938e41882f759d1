// The kernels that this driver holds. build.py writes a file of registrations for each PTX module.
#pragma once
#include <cstring>
#include <vector>

#include "scheduler.h"

namespace emulator {

// What the real PTX and ptxas say of an entry point.
struct Facts {
  const char* name;
  size_t parameter_bytes;
  unsigned max_threads, registers;
  size_t static_shared;
};

struct Kernel {
  Facts facts;
  Body body;
  size_t argument_bytes;              // as the host compiler lays the struct out
  size_t dynamic_shared_allowed = 0;  // by cuFuncSetAttribute
};

struct Module {
  const char* ptx;
  int cuda_version, architecture;
  std::vector<Kernel> kernels;
};

bool add_module(Module module);

template <class Arguments>
Arguments arguments_of(void (*)(Arguments));

template <auto entry>
Kernel kernel(Facts facts) {
  using Arguments = decltype(arguments_of(entry));
  const Body body = [](const void* bytes) {
    Arguments arguments;
    std::memcpy(&arguments, bytes, sizeof arguments);
    entry(arguments);
  };
  return {facts, body, sizeof(Arguments)};
}

}  // namespace emulator
