// The monotonic clock behind every wall time.
#pragma once

#include <time.h>

#include <cstdint>

namespace dlbench {

// The raw clock is not slewed by NTP, which may stretch CLOCK_MONOTONIC by 0.05%.
inline constexpr clockid_t kClock = CLOCK_MONOTONIC_RAW;
inline constexpr const char* kClockName = "CLOCK_MONOTONIC_RAW";

inline std::int64_t now_ns() noexcept {
  timespec now;
  clock_gettime(kClock, &now);
  return std::int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

// The smallest step seen between two readings. clock_getres() says 1 ns whatever the hardware.
std::int64_t measure_resolution_ns() noexcept;

}  // namespace dlbench
