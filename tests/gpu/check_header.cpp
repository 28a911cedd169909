// Compiles only if our declarations agree with the toolkit's cuda.h and CUPTI. The names of
// CUPTI's records change with its version, so they are given as -DRECORDS='X(name) X(name)'.
#include <cuda.h>
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>

#include <string_view>
#include <type_traits>

#include "cuda/api.hpp"
#include "cuda/cupti_api.hpp"

namespace dlbench::cuda {

// We declare the header's enumerations as int.
template <class T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <>
struct Ours<void> {
  using Type = void;
};
template <>
struct Ours<CUpti_Activity**> {
  using Type = cupti::Activity**;
};
template <>
struct Ours<CUipcMemHandle> {
  using Type = IpcHandle;
};
template <>
struct Ours<CUipcMemHandle*> {
  using Type = IpcHandle*;
};
template <class R, class... Arguments>
struct Ours<R (*)(Arguments...)> {
  using Type = typename Ours<R>::Type (*)(typename Ours<Arguments>::Type...);
};

#define SAME_TYPE(name, ...) \
  static_assert(std::is_same_v<Ours<decltype(&::name)>::Type, Result (*)(__VA_ARGS__)>, #name);

// The header's macros rename a function to the symbol that new code is meant to use.
constexpr bool same_symbol(std::string_view plain, std::string_view header, Symbol symbol) {
  const bool v2 = header.substr(0, plain.size()) == plain && header.substr(plain.size()) == "_v2";
  if (symbol == Symbol::kPlain) return header == plain;
  return v2 || (symbol == Symbol::kV2ElsePlain && header == plain);
}

#define TEXT(expanded) #expanded
#define CHECK(name, symbol, ...) \
  SAME_TYPE(name, __VA_ARGS__)   \
  static_assert(same_symbol(#name, TEXT(name), Symbol::symbol), #name);
DLBENCH_CUDA_FUNCTIONS(CHECK)

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kAttributeL2CacheSize == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(kUnsupportedLimit == CUDA_ERROR_UNSUPPORTED_LIMIT);
static_assert(kNotSupported == CUDA_ERROR_NOT_SUPPORTED);
static_assert(kAttributePersistingL2Size == CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE);
static_assert(kLimitPersistingL2Size == CU_LIMIT_PERSISTING_L2_CACHE_SIZE);
static_assert(kIpcLazyPeerAccess == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
static_assert(sizeof(IpcHandle) == sizeof(CUipcMemHandle));
static_assert(kEventDefault == CU_EVENT_DEFAULT);
static_assert(kUuidBytes == sizeof(CUuuid));
static_assert(kAttributeClockKilohertz == CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
static_assert(kAttributeMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kAttributeMemoryKilohertz == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
static_assert(kAttributeBusBits == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
static_assert(kAttributeMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kAttributeMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);

namespace cupti {

DLBENCH_CUPTI_FUNCTIONS(SAME_TYPE)

static_assert(kSuccess == CUPTI_SUCCESS);
static_assert(kNoMoreRecords == CUPTI_ERROR_MAX_LIMIT_REACHED);
static_assert(kHasSubscriber == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
static_assert(kForcedFlush == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
static_assert(kCopy == CUPTI_ACTIVITY_KIND_MEMCPY && kPeerCopy == CUPTI_ACTIVITY_KIND_MEMCPY2);
static_assert(kMemset == CUPTI_ACTIVITY_KIND_MEMSET);
static_assert(kConcurrentKernel == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);

#define SAME_FIELD(Record, theirs, ours)                             \
  static_assert(offsetof(Record, theirs) == offsetof(Activity, ours) && \
                sizeof(Record::theirs) == sizeof(Activity::ours));
#define X(Record) \
  SAME_FIELD(Record, kind, kind) SAME_FIELD(Record, start, start_ns) SAME_FIELD(Record, end, end_ns)
RECORDS

}  // namespace cupti

}  // namespace dlbench::cuda
