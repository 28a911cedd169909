// A test double of the CUDA driver. It is compiled by the tests alone, and never shipped.
//
// Time is virtual. Work queued on a stream finishes later than the host's present, which moves
// only when the host waits. Streams do not order with each other, like non-blocking ones. Every
// call is logged under its exported name, and any one can be made to fail. With -DOLD_DRIVER, the
// `_v2` symbols that came late are absent.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace {

using Handle = std::uintptr_t;
constexpr int kInvalidDevice = 101, kInvalidContext = 201, kInvalidHandle = 400, kNotReady = 600;
constexpr int kInjected = 999, kL2Bytes = 1 << 20;
constexpr Handle kFirstContext = 0x100;  // Device d has context 0x100 + d, and streams 16d + 1...

std::int64_t now;
std::map<Handle, std::int64_t> busy_until;
std::map<Handle, std::int64_t> events;  // When each completes; -1 until it is recorded.
std::set<Handle> buffers;
std::vector<Handle> stack;
Handle next_handle = 0x1000;
int retained, calls, failing_call;
std::string log;

// A call that frees something still frees it when it is made to fail: no caller could do better.
bool fails(const char* name) {
  log += std::string(name) + " ";
  return ++calls == failing_call;
}

void queue(Handle stream, std::int64_t duration_ns) {
  busy_until[stream] = std::max(busy_until[stream], now) + duration_ns;
}

void wait_for_all() {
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
void double_launch(Handle stream, std::int64_t duration_ns) {
  log += "launch ";
  queue(stream, duration_ns);
}
void double_wait() {
  log += "wait ";
  wait_for_all();
}
int double_busy() {
  return std::any_of(busy_until.begin(), busy_until.end(), [](auto s) { return s.second > now; });
}
int double_leaks() { return events.size() + buffers.size() + stack.size() + std::abs(retained); }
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
  *value = kL2Bytes;
  return attribute != 38;
}
int LATE(cuDeviceGetUuid)(char* uuid, int device) {
  CALL;
  std::memset(uuid, device ? 0xb1 : 0xa0, 16);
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
int cuStreamGetCtx(Handle stream, Handle* context) {
  IN_CONTEXT;
  *context = stream ? kFirstContext + stream / 16 : stack.back();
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
  events.at(event) = std::max(busy_until[stream], now);
  return 0;
}
int cuEventSynchronize(Handle event) {
  IN_CONTEXT;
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
  buffers.insert(*buffer = next_handle++);
  return bytes != kL2Bytes;
}
int cuMemFree_v2(Handle buffer) {
  if (!buffers.erase(buffer)) std::abort();
  FREED;
}
int cuMemsetD8Async(Handle buffer, unsigned char, std::size_t bytes, Handle stream) {
  IN_CONTEXT;
  queue(stream, 7'000'000);
  return !buffers.count(buffer) || bytes != kL2Bytes;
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
WRONG_VERSION(cuDevicePrimaryCtxRelease)
#endif

}  // extern "C"
