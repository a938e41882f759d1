// The part of the CUDA driver API that the stand-in offers. The numbers are NVIDIA's.
#pragma once
#include <cstddef>
#include <cstdint>

enum Status : int {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_PTX = 218,
  UNSUPPORTED_PTX_VERSION = 222,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  NOT_READY = 600,
  LAUNCH_OUT_OF_RESOURCES = 701,
  LAUNCH_FAILED = 719,
  STREAM_CAPTURE_UNSUPPORTED = 900,
  STREAM_CAPTURE_INVALIDATED = 901,
};

constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;

using Address = uint64_t;
using Handle = void*;

#pragma GCC visibility push(default)
extern "C" {
Status cuInit(unsigned flags);
Status cuDriverGetVersion(int* version);
Status cuGetErrorName(Status status, const char** name);
Status cuGetErrorString(Status status, const char** text);

Status cuDeviceGetCount(int* count);
Status cuDeviceGet(int* device, int ordinal);
Status cuDeviceGetName(char* name, int length, int device);
Status cuDeviceGetAttribute(int* value, int attribute, int device);
Status cuDeviceTotalMem_v2(size_t* bytes, int device);
Status cuDevicePrimaryCtxRetain(Handle* context, int device);
Status cuDevicePrimaryCtxRelease_v2(int device);
Status cuCtxGetCurrent(Handle* context);
Status cuCtxSetCurrent(Handle context);

Status cuStreamCreate(Handle* stream, unsigned flags);
Status cuStreamDestroy_v2(Handle stream);
Status cuStreamSynchronize(Handle stream);

Status cuEventCreate(Handle* event, unsigned flags);
Status cuEventRecord(Handle event, Handle stream);
Status cuEventSynchronize(Handle event);
Status cuEventElapsedTime(float* milliseconds, Handle start, Handle end);
Status cuEventDestroy_v2(Handle event);

Status cuMemAllocAsync(Address* address, size_t bytes, Handle stream);
Status cuMemFreeAsync(Address address, Handle stream);
Status cuMemsetD8Async(Address address, unsigned char value, size_t bytes, Handle stream);
Status cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream);
Status cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream);

Status cuModuleLoadData(Handle* module, const void* ptx);
Status cuModuleUnload(Handle module);
Status cuModuleGetFunction(Handle* function, Handle module, const char* name);
Status cuFuncSetAttribute(Handle function, int attribute, int value);
Status cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Handle stream, void** parameters, void** extra);

Status cuStreamBeginCapture_v2(Handle stream, int mode);
Status cuStreamEndCapture(Handle stream, Handle* graph);
Status cuGraphInstantiateWithFlags(Handle* executable, Handle graph, uint64_t flags);
Status cuGraphLaunch(Handle executable, Handle stream);
Status cuGraphDestroy(Handle graph);
Status cuGraphExecDestroy(Handle executable);
}
#pragma GCC visibility pop
