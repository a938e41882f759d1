// The device, its properties, and errors.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "calls.h"

namespace {

thread_local cudaError_t last_error = cudaSuccess;

struct Error {
  cudaError_t code;
  const char *name, *text;
};

#define ERROR(code, text) {code, #code, text}
constexpr Error ERRORS[] = {
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR(cudaErrorNotReady, "device not ready"),
    ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
    ERROR(cudaErrorNotSupported, "operation not supported"),
    ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    ERROR(cudaErrorStreamCaptureInvalidated, "the capture was invalidated"),
    ERROR(cudaErrorInvalidClusterSize, "invalid cluster size"),
    ERROR(cudaErrorUnknown, "unknown error"),
};

const Error& describe(cudaError_t code) {
  for (const Error& error : ERRORS) {
    if (error.code == code) return error;
  }
  return describe(cudaErrorUnknown);
}

}  // namespace

// Whether a <<<>>> launch has been refused, and the program has not asked since.
bool has_unseen_refusal = false;

CUresult start() {
  static CUcontext context;
  static const CUresult started = [] {
    setenv("EMULATOR_PRINTF", "stdout", 0);
    const CUresult initialised = cuInit(0);
    return initialised ? initialised : cuDevicePrimaryCtxRetain(&context, 0);
  }();
  return started ? started : cuCtxSetCurrent(context);
}

cudaError_t finish(CUresult status) {
  switch (status) {
    case CUDA_SUCCESS:
    case CUDA_ERROR_NOT_READY:
      return cudaError_t(status);
    // The emulator has said what went wrong, and where.
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
      fflush(nullptr);
      _exit(1);
    default:
      return last_error = cudaError_t(status);
  }
}

cudaError_t cudaPeekAtLastError() {
  has_unseen_refusal = false;
  return last_error;
}
cudaError_t cudaGetLastError() {
  has_unseen_refusal = false;
  return std::exchange(last_error, cudaSuccess);
}
const char* cudaGetErrorName(cudaError_t code) { return describe(code).name; }
const char* cudaGetErrorString(cudaError_t code) { return describe(code).text; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = start() == CUDA_SUCCESS;
  return finish(start());
}
cudaError_t cudaGetDevice(int* device) { return CALL(cuCtxGetDevice(device)); }
cudaError_t cudaSetDevice(int device) {
  return CALL(device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE);
}
cudaError_t cudaDeviceSynchronize() { return CALL(cuCtxSynchronize()); }
cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }
cudaError_t cudaDriverGetVersion(int* version) { return CALL(cuDriverGetVersion(version)); }
cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

// These change nothing here.
cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit, size_t) { return cudaSuccess; }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  return CALL(cuDeviceGetAttribute(value, CUdevice_attribute(which), device));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* all, int device) {
  *all = {};
  TRY(CALL(cuDeviceGetName(all->name, sizeof all->name, device)));
  const auto get = [&](auto& field, int which) {
    int value = 0;
    cudaDeviceGetAttribute(&value, cudaDeviceAttr(which), device);
    field = value;
  };
  for (int axis = 0; axis < 3; ++axis) {
    get(all->maxThreadsDim[axis], cudaDevAttrMaxBlockDimX + axis);
    get(all->maxGridSize[axis], cudaDevAttrMaxGridDimX + axis);
  }
  get(all->major, cudaDevAttrComputeCapabilityMajor);
  get(all->minor, cudaDevAttrComputeCapabilityMinor);
  get(all->warpSize, cudaDevAttrWarpSize);
  get(all->multiProcessorCount, cudaDevAttrMultiProcessorCount);
  get(all->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock);
  get(all->maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor);
  get(all->maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor);
  get(all->regsPerBlock, cudaDevAttrMaxRegistersPerBlock);
  get(all->regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor);
  get(all->sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock);
  get(all->sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  get(all->sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  get(all->reservedSharedMemPerBlock, cudaDevAttrReservedSharedMemoryPerBlock);
  get(all->totalConstMem, cudaDevAttrTotalConstantMemory);
  get(all->l2CacheSize, cudaDevAttrL2CacheSize);
  get(all->memoryBusWidth, cudaDevAttrGlobalMemoryBusWidth);
  get(all->canMapHostMemory, cudaDevAttrCanMapHostMemory);
  get(all->unifiedAddressing, cudaDevAttrUnifiedAddressing);
  get(all->managedMemory, cudaDevAttrManagedMemory);
  get(all->concurrentManagedAccess, cudaDevAttrConcurrentManagedAccess);
  get(all->cooperativeLaunch, cudaDevAttrCooperativeLaunch);
  get(all->clusterLaunch, cudaDevAttrClusterLaunch);
  return CALL(cuDeviceTotalMem(&all->totalGlobalMem, device));
}

extern "C" cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                                        unsigned long long,
                                                        cudaDriverEntryPointQueryResult* found) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (found) *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return finish(start());
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* found) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, found);
}
