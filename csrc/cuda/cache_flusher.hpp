// Empties a device's L2 cache by writing a buffer of its size.
#pragma once

#include "cuda/context.hpp"

namespace dlbench::cuda {

class CacheFlusher {
 public:
  explicit CacheFlusher(int ordinal) : context_(ordinal) {
    DLBENCH_CUDA(cuDeviceGetAttribute, &bytes_, kAttributeL2CacheSize, context_.device());
    context_.enter([&] { DLBENCH_CUDA(cuMemAlloc, &buffer_, bytes_); });
  }
  ~CacheFlusher() {
    context_.clean_up([&] { driver().cuMemFree(buffer_); });
  }

  // Returns when the write is done, so that it overlaps no call on any stream.
  void flush() const {
    context_.enter([&] { DLBENCH_CUDA(cuMemsetD8Async, buffer_, 0, bytes_, nullptr); });
    context_.synchronize();
  }

 private:
  PrimaryContext context_;
  int bytes_;
  DevicePointer buffer_;
};

}  // namespace dlbench::cuda
