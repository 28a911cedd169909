// Compiles only if csrc/cuda/api.hpp agrees with the toolkit's cuda.h.
#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "cuda/api.hpp"

namespace dlbench::cuda {

// We declare the header's enumerations as int.
template <class T>
using Passed = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;

template <class R, class... Arguments>
auto as_declared(R (*)(Arguments...)) -> Passed<R> (*)(Passed<Arguments>...);

// The header's macros rename a function to the symbol that new code is meant to use.
constexpr bool same_symbol(std::string_view plain, std::string_view header, Symbol symbol) {
  const bool v2 = header.substr(0, plain.size()) == plain && header.substr(plain.size()) == "_v2";
  if (symbol == Symbol::kPlain) return header == plain;
  return v2 || (symbol == Symbol::kV2ElsePlain && header == plain);
}

#define TEXT(expanded) #expanded
#define CHECK(name, symbol, ...)                                                               \
  static_assert(std::is_same_v<decltype(as_declared(&::name)), Result (*)(__VA_ARGS__)>, #name); \
  static_assert(same_symbol(#name, TEXT(name), Symbol::symbol), #name);
DLBENCH_CUDA_FUNCTIONS(CHECK)

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kAttributeL2CacheSize == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(kEventDefault == CU_EVENT_DEFAULT);
static_assert(kUuidBytes == sizeof(CUuuid));

}  // namespace dlbench::cuda
