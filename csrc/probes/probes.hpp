// What the processor can do at best, for the roofline, and what it does just now.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dlbench::probes {

// The widest of "AVX-512", "AVX2", "NEON" and "baseline" that this processor runs.
const char* instruction_set();

// Float32 operations a second, counting two for a multiply-add, with one thread on each of `cpus`.
double peak_flop_per_s(const std::vector<int>& cpus);

// Bytes a second, read plus written, over a working set of `bytes` shared out among `cpus`.
double bandwidth_bytes_per_s(const std::vector<int>& cpus, std::size_t bytes);

// The state of `cpus` at this moment: the mean nanoseconds for work that only their clock limits,
// and for work that slows when the core is shared. Result files keep these times for comparison
// with later ones, so the work must never change.
std::array<std::int64_t, 2> yardstick_ns(const std::vector<int>& cpus);

}  // namespace dlbench::probes
