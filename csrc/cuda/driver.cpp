#include "cuda/driver.hpp"

#include <dlfcn.h>

namespace dlbench::cuda {
namespace {

void* resolve(void* library, const std::string& name, Symbol symbol) {
  void* address = nullptr;
  if (symbol != Symbol::kPlain) address = dlsym(library, (name + "_v2").c_str());
  if (address == nullptr && symbol != Symbol::kV2) address = dlsym(library, name.c_str());
  if (address == nullptr) throw Error("the NVIDIA driver is too old: it lacks " + name);
  return address;
}

std::string describe(const Driver& functions, Result result, const char* function) {
  const char* name = nullptr;
  if (functions.cuGetErrorName(result, &name) != kSuccess || name == nullptr) name = "unknown";
  return std::string(function) + " failed with " + name + " (" + std::to_string(result) + ")";
}

Driver load() {
  // Never closed: the frameworks share it, and it has threads of its own.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error("the NVIDIA driver (libcuda.so.1) is not installed");
  Driver functions{};
#define DLBENCH_RESOLVE(name, symbol, ...) \
  functions.name =                         \
      reinterpret_cast<decltype(functions.name)>(resolve(library, #name, Symbol::symbol));
  DLBENCH_CUDA_FUNCTIONS(DLBENCH_RESOLVE)
#undef DLBENCH_RESOLVE
  const Result result = functions.cuInit(0);
  if (result == kStubLibrary) throw Error("libcuda.so.1 is the toolkit's stub, not a driver");
  if (result == kNoDevice) throw Error("the NVIDIA driver sees no device");
  if (result != kSuccess) throw Error(describe(functions, result, "cuInit"));
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = load();
  return functions;
}

void check(Result result, const char* function) {
  if (result != kSuccess) throw Error(describe(driver(), result, function));
}

std::vector<std::string> device_uuids() {
  int count = 0;
  DLBENCH_CUDA(cuDeviceGetCount, &count);
  std::vector<std::string> uuids(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Device device;
    unsigned char bytes[kUuidBytes];
    DLBENCH_CUDA(cuDeviceGet, &device, ordinal);
    DLBENCH_CUDA(cuDeviceGetUuid, reinterpret_cast<CUuuid_st*>(bytes), device);
    for (const unsigned char byte : bytes) {
      uuids[ordinal] += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
  }
  return uuids;
}

std::string device_name(int ordinal) {
  Device device;
  char name[256] = {};
  DLBENCH_CUDA(cuDeviceGet, &device, ordinal);
  DLBENCH_CUDA(cuDeviceGetName, name, sizeof name - 1, device);
  return name;
}

std::map<std::string, int> device_attributes(int ordinal) {
  std::map<std::string, int> values{
      {"major", kAttributeMajor},
      {"minor", kAttributeMinor},
      {"multiprocessors", kAttributeMultiprocessors},
      {"clock_khz", kAttributeClockKilohertz},
      {"memory_khz", kAttributeMemoryKilohertz},
      {"bus_bits", kAttributeBusBits},
      {"cache_bytes", kAttributeL2CacheSize},
  };
  Device device;
  DLBENCH_CUDA(cuDeviceGet, &device, ordinal);
  for (auto& [name, value] : values) {
    const int attribute = value;
    DLBENCH_CUDA(cuDeviceGetAttribute, &value, attribute, device);
  }
  return values;
}

}  // namespace dlbench::cuda
