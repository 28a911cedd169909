// A test double of the CUDA driver. It is compiled by the tests alone, and never shipped.
//
// Time is virtual. Work queued on a stream finishes later than the host's present, which moves
// when the host launches or waits. Streams do not order with each other, like non-blocking ones.
// A host function holds its stream until the host next waits, and then really runs. Every call is
// logged under its exported name, and any one can be made to fail. With -DOLD_DRIVER, the `_v2`
// symbols that came late are absent.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

using Handle = std::uintptr_t;
constexpr int kInvalidDevice = 101, kInvalidContext = 201, kInvalidHandle = 400, kNotReady = 600;
constexpr int kNotSupported = 801;
constexpr int kInjected = 999, kL2Bytes = 1 << 20, kKernel = 10, kMemset = 2;
constexpr std::int64_t kLaunchNs = 5000;
constexpr Handle kFirstContext = 0x100;  // Device d has context 0x100 + d, and streams 16d + 1...

std::int64_t now = 1;
std::map<Handle, std::int64_t> busy_until;
std::map<Handle, std::int64_t> events;  // When each completes; -1 until it is recorded.
std::map<Handle, std::size_t> buffers;  // With their sizes.
std::size_t set_aside, set_aside_at_memset;
std::vector<Handle> stack;
Handle next_handle = 0x1000;
std::map<Handle, std::vector<std::function<void()>>> held;  // What waits behind a host function.
bool in_use[2];
int retained, calls, failing_call;
std::string log;

// A call that frees something still frees it when it is made to fail: no caller could do better.
bool fails(const char* name) {
  log += std::string(name) + " ";
  return ++calls == failing_call;
}

void trace(int kind, std::int64_t start_ns, std::int64_t end_ns);

void in_order(Handle stream, const std::function<void()>& action) {
  if (held.count(stream)) return held[stream].push_back(action);
  action();
}

void queue(Handle stream, std::int64_t duration_ns, int kind) {
  in_order(stream, [=] {
    const std::int64_t start = std::max(busy_until[stream], now);
    trace(kind, start, busy_until[stream] = start + duration_ns);
  });
}

void run_held() {
  for (const auto& [stream, actions] : std::exchange(held, {})) {
    for (const auto& action : actions) action();
  }
}

void wait_for_all() {
  run_held();
  for (const auto& [stream, until] : busy_until) now = std::max(now, until);
}

}  // namespace

#define CALL \
  if (fails(__func__)) return kInjected
#define IN_CONTEXT \
  CALL;            \
  if (stack.empty()) return kInvalidContext
#define FREED return fails(__func__) ? kInjected : 0
#define WRONG_VERSION(name) \
  int name() { std::abort(); }

#ifdef OLD_DRIVER
#define LATE(name) name
#else
#define LATE(name) name##_v2
#endif

extern "C" {

// What a framework would do, and what the tests ask.
void double_queue(Handle stream, std::int64_t duration_ns, int kind) {
  log += "launch ";
  in_use[stream / 16] = true;
  now += kLaunchNs;
  queue(stream, duration_ns, kind);
}
void double_launch(Handle stream, std::int64_t duration_ns) {
  double_queue(stream, duration_ns, kKernel);
}
void double_wait() {
  log += "wait ";
  wait_for_all();
}
std::int64_t double_reaches(Handle stream) { return std::max(busy_until[stream], now); }
int double_busy() {
  const auto is_busy = [](auto stream) { return stream.second > now; };
  return !held.empty() || std::any_of(busy_until.begin(), busy_until.end(), is_busy);
}
int double_leaks() { return events.size() + buffers.size() + stack.size() + std::abs(retained); }
std::size_t double_set_aside(std::size_t bytes) { return std::exchange(set_aside, bytes); }
std::size_t double_set_aside_at_memset() { return set_aside_at_memset; }
int double_depth() { return stack.size(); }
int double_calls() { return calls; }
const char* double_log() { return log.c_str(); }
void double_reset(int failing) {
  wait_for_all();
  log.clear();
  calls = 0;
  failing_call = failing;
}

int cuInit(unsigned) {
  const char* result = std::getenv("DOUBLE_CUINIT");
  return result ? std::atoi(result) : 0;
}
int cuGetErrorName(int result, const char** name) {
  *name = result == kInjected ? "CUDA_ERROR_UNKNOWN" : nullptr;
  return *name == nullptr;
}
int cuDeviceGetCount(int* count) {
  CALL;
  *count = 2;
  return 0;
}
int cuDeviceGet(int* device, int ordinal) {
  CALL;
  *device = ordinal;
  return ordinal < 2 ? 0 : kInvalidDevice;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  CALL;
  const char* major = std::getenv("DOUBLE_MAJOR");
  // An H100 SXM5's, but for the cache.
  const std::map<int, int> values{{13, 1'980'000}, {16, 132}, {36, 2'619'000}, {37, 5120},
                                  {38, kL2Bytes},  {75, major ? std::atoi(major) : 9}, {76, 0},
                                  {108, kL2Bytes / 2}};
  *value = values.at(attribute);
  return 0;
}
int cuDeviceGetName(char* name, int length, int) {
  CALL;
  std::strncpy(name, "Double", length);
  return 0;
}
int LATE(cuDeviceGetUuid)(char* uuid, int device) {
  CALL;
  std::memset(uuid, device ? 0xb1 : 0xa0, 16);
  return 0;
}
int cuDevicePrimaryCtxGetState(int device, unsigned*, int* active) {
  CALL;
  *active = in_use[device];
  return 0;
}
int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  CALL;
  ++retained;
  *context = kFirstContext + device;
  return 0;
}
int LATE(cuDevicePrimaryCtxRelease)(int) {
  --retained;
  FREED;
}
int cuCtxPushCurrent_v2(Handle context) {
  CALL;
  stack.push_back(context);
  return 0;
}
int cuCtxPopCurrent_v2(Handle* context) {
  if (stack.empty()) std::abort();  // It would have popped the framework's own context.
  *context = stack.back();
  stack.pop_back();
  FREED;
}
int cuCtxSynchronize() {
  IN_CONTEXT;
  wait_for_all();
  return 0;
}
int cuCtxGetLimit(std::size_t* bytes, int limit) {
  IN_CONTEXT;
  *bytes = set_aside;
  return limit != 6;
}
int cuCtxSetLimit(int limit, std::size_t bytes) {
  IN_CONTEXT;
  set_aside = bytes;
  return limit != 6;
}
int cuCtxResetPersistingL2Cache() {
  IN_CONTEXT;
  return std::getenv("DOUBLE_MIG") ? kNotSupported : 0;
}
int cuStreamGetCtx(Handle stream, Handle* context) {
  IN_CONTEXT;
  *context = stream ? kFirstContext + stream / 16 : stack.back();
  return 0;
}
int cuLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  IN_CONTEXT;
  held[stream].push_back([=] { function(data); });
  return 0;
}
int cuEventCreate(Handle* event, unsigned) {
  IN_CONTEXT;
  events[*event = next_handle++] = -1;
  return 0;
}
int cuEventDestroy_v2(Handle event) {
  if (!events.erase(event)) std::abort();
  FREED;
}
int cuEventRecord(Handle event, Handle stream) {
  IN_CONTEXT;
  events.at(event) = -1;
  in_order(stream, [=] {
    if (events.count(event)) events[event] = std::max(busy_until[stream], now);
  });
  return 0;
}
int cuEventSynchronize(Handle event) {
  IN_CONTEXT;
  run_held();
  now = std::max(now, events.at(event));
  return 0;
}
int LATE(cuEventElapsedTime)(float* milliseconds, Handle start, Handle stop) {
  IN_CONTEXT;
  if (events.at(start) < 0 || events.at(stop) < 0) return kInvalidHandle;
  if (events.at(stop) > now) return kNotReady;
  *milliseconds = (events.at(stop) - events.at(start)) / 1e6;
  return 0;
}
int cuMemAlloc_v2(Handle* buffer, std::size_t bytes) {
  IN_CONTEXT;
  buffers[*buffer = next_handle++] = bytes;
  return 0;
}
struct IpcHandle {
  Handle words[8];
};
int cuIpcGetMemHandle(IpcHandle* handle, Handle buffer) {
  IN_CONTEXT;
  *handle = {{0, 0, 0, 0, 0, 0, 0, buffer}};
  return std::getenv("DOUBLE_NO_IPC") ? kNotSupported : !buffers.count(buffer);
}
int LATE(cuIpcOpenMemHandle)(Handle* buffer, IpcHandle handle, unsigned flags) {
  IN_CONTEXT;
  *buffer = handle.words[7];
  return flags != 1;
}
int cuMemFree_v2(Handle buffer) {
  if (!buffers.erase(buffer)) std::abort();
  FREED;
}
int cuMemsetD8Async(Handle buffer, unsigned char, std::size_t bytes, Handle stream) {
  IN_CONTEXT;
  queue(stream, 7'000'000, kMemset);
  set_aside_at_memset = set_aside;
  return !buffers.count(buffer) || bytes > buffers[buffer] || bytes < 2 * kL2Bytes;
}

// A real driver exports these too, with other arguments or older behaviour.
WRONG_VERSION(cuCtxSynchronize_v2)
WRONG_VERSION(cuStreamGetCtx_v2)
WRONG_VERSION(cuEventDestroy)
WRONG_VERSION(cuCtxPushCurrent)
WRONG_VERSION(cuCtxPopCurrent)
WRONG_VERSION(cuMemAlloc)
WRONG_VERSION(cuMemFree)
#ifndef OLD_DRIVER
WRONG_VERSION(cuEventElapsedTime)
WRONG_VERSION(cuDeviceGetUuid)
WRONG_VERSION(cuIpcOpenMemHandle)
WRONG_VERSION(cuDevicePrimaryCtxRelease)
#endif

}  // extern "C"

#include "cupti.hpp"
