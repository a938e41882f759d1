// What the files of the emulator's CUDA runtime share. Each function of the runtime API is a call
// or two of the driver API, whose statuses have the same numbers. There is one device.
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>

// Starts the driver once, and gives this thread its context.
CUresult start();

// Keeps a failure for cudaGetLastError. A kernel's fault ends the program with status 1.
cudaError_t finish(CUresult status);

// Makes a call of the driver API in this thread's context.
#define CALL(...)                             \
  finish([&] {                                \
    const CUresult started = start();         \
    return started ? started : (__VA_ARGS__); \
  }())

// Returns from a function of the runtime API if a step of it fails.
#define TRY(...) \
  if (const cudaError_t failed = (__VA_ARGS__)) return failed

inline CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// The variable that the program registered under its host address.
cudaError_t find_symbol(const void* symbol, CUdeviceptr* at, size_t* bytes);

// The driver loads no module during a capture, where a program may well make its first launch.
void load_every_module();
