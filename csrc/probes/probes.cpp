#include "probes/probes.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <thread>

#include "clock.hpp"

namespace dlbench::probes {
namespace {

constexpr std::size_t kPageBytes = 4096;

// The loops are written once on the compiler's vectors, and inlined into a function for each
// instruction set. The build lets the compiler fuse a * b + c into one instruction.
template <int kBytes, int kChains>
struct Loops {
  typedef float Vector __attribute__((vector_size(kBytes), may_alias));

  // Returns the operations done. The chains are independent, and enough to cover the
  // instruction's latency on every unit that runs it.
  [[gnu::always_inline]] static double multiply_add(long rounds) {
    volatile float opaque = 1e-6f;
    const Vector factor = Vector{} + opaque;
    Vector sums[kChains];
#pragma GCC unroll 32
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = factor * opaque;
    for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
      for (int chain = 0; chain < kChains; ++chain) sums[chain] += sums[chain] * factor;
    }
#pragma GCC unroll 32
    for (int chain = 0; chain < kChains; ++chain) opaque = sums[chain][0] + sums[chain][3];
    return 2.0 * rounds * kChains * (kBytes / sizeof(float));
  }

  [[gnu::always_inline]] static void read(const char* memory, std::size_t bytes) {
    const volatile Vector* vectors = reinterpret_cast<const volatile Vector*>(memory);
#pragma GCC unroll 8
    for (std::size_t index = 0; index < bytes / kBytes; ++index) {
      [[maybe_unused]] const Vector loaded = vectors[index];
    }
  }
};

struct InstructionSet {
  const char* name;
  double (*multiply_add)(long);
  void (*read)(const char*, std::size_t);
};

#define DLBENCH_LOOPS(suffix, attributes, bytes, chains)                                         \
  attributes double multiply_add_##suffix(long n) { return Loops<bytes, chains>::multiply_add(n); } \
  attributes void read_##suffix(const char* at, std::size_t n) { Loops<bytes, chains>::read(at, n); }

#if defined(__x86_64__)
DLBENCH_LOOPS(avx512, [[gnu::target("avx512f")]], 64, 16)
DLBENCH_LOOPS(avx2, [[gnu::target("avx2,fma")]], 32, 12)
#endif
#if defined(__aarch64__)
DLBENCH_LOOPS(baseline, , 16, 24)
constexpr const char* kBaseline = "NEON";
#else
DLBENCH_LOOPS(baseline, , 16, 12)
constexpr const char* kBaseline = "baseline";
#endif

InstructionSet widest() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return {"AVX-512", multiply_add_avx512, read_avx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return {"AVX2", multiply_add_avx2, read_avx2};
  }
#endif
  return {kBaseline, multiply_add_baseline, read_baseline};
}

void pin_to(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof only, &only);
}

// Runs `step(thread)`, which returns its work, on all of `cpus` at once, and sums each thread's
// best rate. A limit is a best case, and the best of many short steps survives a busy machine.
template <class Step>
double best_rate(const std::vector<int>& cpus, int steps, Step step) {
  std::vector<double> best(cpus.size());
  std::atomic<std::size_t> finished{0};
  const auto run = [&](std::size_t thread) {
    pin_to(cpus[thread]);
    // A thread that is done keeps working, so that the rest still share the machine with it.
    for (int done = 0; finished < cpus.size(); ++done) {
      const std::int64_t start = now_ns();
      const double work = step(thread);
      const double rate = work * 1e9 / std::max<std::int64_t>(1, now_ns() - start);
      if (done < steps) best[thread] = std::max(best[thread], rate);
      if (done == steps - 1) ++finished;
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(cpus.size());
  try {
    for (std::size_t thread = 0; thread < cpus.size(); ++thread) threads.emplace_back(run, thread);
  } catch (...) {
    finished = cpus.size();
    for (std::thread& thread : threads) thread.join();
    throw;
  }
  double total = 0;
  for (std::size_t thread = 0; thread < cpus.size(); ++thread) {
    threads[thread].join();
    total += best[thread];
  }
  return total;
}

// Each product waits for the last, so this is limited only by the clock.
[[gnu::noinline, gnu::aligned(64)]] void chain(int rounds) {
  std::uint64_t value = 3;
  for (int round = 0; round < rounds; ++round) {
    value *= value;
    asm volatile("" : "+r"(value));
  }
}

// Limited only by how fast the core takes instructions in. That halves while its other hardware
// thread works, which in a virtual machine may be another tenant's.
[[gnu::noinline, gnu::aligned(64)]] void dispatch(int rounds) {
  for (int round = 0; round < rounds; ++round) asm volatile(".rept 250\nnop\n.endr");
}

// The middle of three, after one that warms the caches.
template <class Work>
std::int64_t typical_ns(Work work) {
  std::int64_t times[4];
  for (std::int64_t& time : times) {
    const std::int64_t start = now_ns();
    work();
    time = now_ns() - start;
  }
  std::sort(times + 1, times + 4);
  return times[2];
}

}  // namespace

std::array<std::int64_t, 2> yardstick_ns(const std::vector<int>& cpus) {
  std::array<std::int64_t, 2> sums{};
  cpu_set_t before;
  if (cpus.empty() || sched_getaffinity(0, sizeof before, &before)) return {1, 1};
  for (const int cpu : cpus) {
    pin_to(cpu);
    sums[0] += typical_ns([] { chain(20'000); });
    sums[1] += typical_ns([] { dispatch(1'500); });
  }
  sched_setaffinity(0, sizeof before, &before);
  for (std::int64_t& sum : sums) sum = 1 + sum / static_cast<std::int64_t>(cpus.size());
  return sums;
}

const char* instruction_set() { return widest().name; }

double peak_flop_per_s(const std::vector<int>& cpus) {
  const InstructionSet loops = widest();
  return best_rate(cpus, 100, [&](std::size_t) { return loops.multiply_add(400'000); });
}

double bandwidth_bytes_per_s(const std::vector<int>& cpus, std::size_t bytes) {
  if (cpus.empty()) return 0;
  const InstructionSet loops = widest();
  const std::size_t share = std::max<std::size_t>(1, bytes / cpus.size() / kPageBytes) * kPageBytes;
  const std::unique_ptr<char, decltype(&std::free)> memory(
      static_cast<char*>(std::aligned_alloc(kPageBytes, share * cpus.size())), &std::free);
  if (!memory) throw std::bad_alloc();
  // Each thread writes its own share first, which puts the pages on its own memory node.
  best_rate(cpus, 1, [&](std::size_t thread) {
    std::memset(memory.get() + thread * share, 1, share);
    return 0.0;
  });
  const std::size_t passes = std::max<std::size_t>(1, (std::size_t{16} << 20) / share);
  const auto rate_of = [&](auto pass) {
    return best_rate(cpus, passes > 1 ? 16 : 4, [&](std::size_t thread) {
      for (std::size_t done = 0; done < passes; ++done) pass(memory.get() + thread * share);
      return static_cast<double>(passes * share);
    });
  };
  // Some machines read fastest, and others move more when they read and write at once.
  return std::max(rate_of([&](char* own) { loops.read(own, share); }), rate_of([&](char* own) {
                    std::memcpy(own, own + share / 2, share / 2);
                    asm volatile("" ::: "memory");
                  }));
}

}  // namespace dlbench::probes
