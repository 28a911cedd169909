#include "clock.hpp"

#include <algorithm>
#include <limits>

namespace dlbench {

std::int64_t measure_resolution_ns() noexcept {
  std::int64_t smallest = std::numeric_limits<std::int64_t>::max();
  for (int trial = 0; trial < 64; ++trial) {
    const std::int64_t start = now_ns();
    std::int64_t next = start;
    while (next == start) next = now_ns();
    smallest = std::min(smallest, next - start);
  }
  return smallest;
}

}  // namespace dlbench
