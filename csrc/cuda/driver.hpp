// The CUDA driver, opened at run time.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/api.hpp"

namespace dlbench::cuda {

class Error : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Driver {
#define DLBENCH_DECLARE(name, symbol, ...) Result (*name)(__VA_ARGS__);
  DLBENCH_CUDA_FUNCTIONS(DLBENCH_DECLARE)
#undef DLBENCH_DECLARE
};

// Loads and initialises the driver on first use. Throws Error, saying why, if there is no GPU.
const Driver& driver();

// Throws Error unless `result` is success.
void check(Result result, const char* function);

#define DLBENCH_CUDA(name, ...) \
  ::dlbench::cuda::check(::dlbench::cuda::driver().name(__VA_ARGS__), #name)

// The UUID of each visible device in CUDA's order, as 32 hexadecimal digits.
std::vector<std::string> device_uuids();

std::string device_name(int ordinal);

// What a device's peak rates follow from, by name. It makes no context.
std::map<std::string, int> device_attributes(int ordinal);

}  // namespace dlbench::cuda
