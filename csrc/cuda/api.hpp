// The part of the CUDA driver's API that dlbench uses, declared here so that it builds without
// the toolkit. tests/gpu/check_header.cpp holds these declarations to cuda.h.
#pragma once

#include <cstddef>

struct CUctx_st;
struct CUevent_st;
struct CUstream_st;
struct CUuuid_st;

namespace dlbench::cuda {

using Result = int;
using Device = int;
using DevicePointer = unsigned long long;
using Context = CUctx_st*;
using Event = CUevent_st*;
using Stream = CUstream_st*;
using HostFunction = void (*)(void*);

struct IpcHandle {
  char bytes[64];
};

inline constexpr Result kSuccess = 0;
inline constexpr Result kStubLibrary = 34;
inline constexpr Result kNoDevice = 100;
inline constexpr Result kUnsupportedLimit = 215;
inline constexpr Result kNotSupported = 801;
inline constexpr int kAttributeClockKilohertz = 13;
inline constexpr int kAttributeMultiprocessors = 16;
inline constexpr int kAttributeMemoryKilohertz = 36;
inline constexpr int kAttributeBusBits = 37;
inline constexpr int kAttributeL2CacheSize = 38;
inline constexpr int kAttributeMajor = 75;
inline constexpr int kAttributeMinor = 76;
inline constexpr int kAttributePersistingL2Size = 108;
inline constexpr int kLimitPersistingL2Size = 6;
inline constexpr unsigned kIpcLazyPeerAccess = 1;
inline constexpr unsigned kEventDefault = 0;
inline constexpr std::size_t kUuidBytes = 16;

// Which exported symbol to load. For several names, `_v2` is a function with other arguments, or
// the plain name is one with 32-bit pointers, so neither can simply be preferred.
enum class Symbol { kPlain, kV2, kV2ElsePlain };

#define DLBENCH_CUDA_FUNCTIONS(X)                                                       \
  X(cuInit, kPlain, unsigned)                                                           \
  X(cuGetErrorName, kPlain, Result, const char**)                                       \
  X(cuDeviceGetCount, kPlain, int*)                                                     \
  X(cuDeviceGet, kPlain, Device*, int)                                                  \
  X(cuDeviceGetAttribute, kPlain, int*, int, Device)                                    \
  X(cuDeviceGetName, kPlain, char*, int, Device)                                        \
  X(cuDeviceGetUuid, kV2ElsePlain, CUuuid_st*, Device)                                  \
  X(cuDevicePrimaryCtxGetState, kPlain, Device, unsigned*, int*)                        \
  X(cuDevicePrimaryCtxRetain, kPlain, Context*, Device)                                 \
  X(cuDevicePrimaryCtxRelease, kV2ElsePlain, Device)                                    \
  X(cuCtxPushCurrent, kV2, Context)                                                     \
  X(cuCtxPopCurrent, kV2, Context*)                                                     \
  X(cuCtxSynchronize, kPlain, void)                                                     \
  X(cuCtxGetLimit, kPlain, std::size_t*, int)                                           \
  X(cuCtxSetLimit, kPlain, int, std::size_t)                                            \
  X(cuCtxResetPersistingL2Cache, kPlain, void)                                          \
  X(cuStreamGetCtx, kPlain, Stream, Context*)                                           \
  X(cuLaunchHostFunc, kPlain, Stream, HostFunction, void*)                              \
  X(cuEventCreate, kPlain, Event*, unsigned)                                            \
  X(cuEventDestroy, kV2, Event)                                                         \
  X(cuEventRecord, kPlain, Event, Stream)                                               \
  X(cuEventSynchronize, kPlain, Event)                                                  \
  X(cuEventElapsedTime, kV2ElsePlain, float*, Event, Event)                             \
  X(cuMemAlloc, kV2, DevicePointer*, std::size_t)                                       \
  X(cuMemFree, kV2, DevicePointer)                                                      \
  X(cuIpcGetMemHandle, kPlain, IpcHandle*, DevicePointer)                               \
  X(cuIpcOpenMemHandle, kV2ElsePlain, DevicePointer*, IpcHandle, unsigned)              \
  X(cuMemsetD8Async, kPlain, DevicePointer, unsigned char, std::size_t, Stream)

}  // namespace dlbench::cuda
