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

// How fast `cpus` are running at this moment: the mean nanoseconds for fixed pieces of vector
// arithmetic, of reading from L2, and of scalar arithmetic. Result files keep these times for
// comparison with later ones, so the work must never change.
std::array<std::int64_t, 3> yardstick_ns(const std::vector<int>& cpus);

}  // namespace dlbench::probes
