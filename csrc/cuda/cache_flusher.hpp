// Empties a device's L2 cache by writing a buffer that is larger.
#pragma once

#include <map>

#include "cuda/context.hpp"

namespace dlbench::cuda {

class CacheFlusher {
 public:
  explicit CacheFlusher(int ordinal) : context_(ordinal) {
    int cache_bytes;
    DLBENCH_CUDA(cuDeviceGetAttribute, &cache_bytes, kAttributeL2CacheSize, context_.device());
    DLBENCH_CUDA(cuDeviceGetAttribute, &most_persisting_, kAttributePersistingL2Size,
                 context_.device());
    bytes_ = kCacheSizes * cache_bytes;
    context_.enter([&] { DLBENCH_CUDA(cuMemAlloc, &buffer_, bytes_); });
  }
  ~CacheFlusher() {
    context_.clean_up([&] { driver().cuMemFree(buffer_); });
  }

  // Returns when the write is done, so that it overlaps no call on any stream. A kernel gets back
  // the part of the cache that it has set aside for persisting lines, but empty.
  void flush() const {
    context_.enter([&] {
      std::size_t set_aside = 0;
      if (most_persisting_) {
        if_offered(driver().cuCtxGetLimit(&set_aside, kLimitPersistingL2Size), "cuCtxGetLimit");
        if_offered(driver().cuCtxResetPersistingL2Cache(), "cuCtxResetPersistingL2Cache");
      }
      if (set_aside) set_aside_bytes(0);
      DLBENCH_CUDA(cuMemsetD8Async, buffer_, 0, bytes_, nullptr);
      check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
      if (set_aside) set_aside_bytes(set_aside);
    });
  }

 private:
  // The cache does not always evict its oldest line, so a write of its own size leaves some.
  static constexpr std::size_t kCacheSizes = 3;

  // MIG and MPS leave these calls out.
  static void if_offered(Result result, const char* function) {
    if (result != kUnsupportedLimit && result != kNotSupported) check(result, function);
  }
  static void set_aside_bytes(std::size_t bytes) {
    if_offered(driver().cuCtxSetLimit(kLimitPersistingL2Size, bytes), "cuCtxSetLimit");
  }

  PrimaryContext context_;
  int most_persisting_;
  std::size_t bytes_;
  DevicePointer buffer_;
};

// Keeps its buffer until the process ends, since allocating one takes longer than a flush.
inline void flush_cache(int ordinal) {
  static auto& flushers = *new std::map<int, CacheFlusher>;
  flushers.try_emplace(ordinal, ordinal).first->second.flush();
}

}  // namespace dlbench::cuda
