// What the processor can do at best, for the roofline.
#pragma once

#include <cstddef>
#include <vector>

namespace dlbench::probes {

// The widest of "AVX-512", "AVX2", "NEON" and "baseline" that this processor runs.
const char* instruction_set();

// Float32 operations a second, counting two for a multiply-add, with one thread on each of `cpus`.
double peak_flop_per_s(const std::vector<int>& cpus);

// Bytes a second, read plus written, over a working set of `bytes` shared out among `cpus`.
double bandwidth_bytes_per_s(const std::vector<int>& cpus, std::size_t bytes);

}  // namespace dlbench::probes
