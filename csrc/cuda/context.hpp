// A device's primary context, which is the one that the frameworks use.
#pragma once

#include "cuda/driver.hpp"

namespace dlbench::cuda {

class PrimaryContext {
 public:
  explicit PrimaryContext(int ordinal) {
    DLBENCH_CUDA(cuDeviceGet, &device_, ordinal);
    DLBENCH_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);
  }
  ~PrimaryContext() { driver().cuDevicePrimaryCtxRelease(device_); }
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;

  Device device() const { return device_; }
  Context handle() const { return context_; }

  // Runs `body` with this context current. It is never left current around a framework's code,
  // which has its own idea of the current device.
  template <class Body>
  void enter(Body body) const {
    DLBENCH_CUDA(cuCtxPushCurrent, context_);
    const Popper popper;
    body();
  }

  // For destructors: `body` runs even if the context cannot be made current.
  template <class Body>
  void clean_up(Body body) const noexcept {
    const bool pushed = driver().cuCtxPushCurrent(context_) == kSuccess;
    body();
    if (pushed) const Popper popper;
  }

  void synchronize() const {
    enter([] { check(driver().cuCtxSynchronize(), "cuCtxSynchronize"); });
  }

 private:
  struct Popper {
    Popper() {}
    ~Popper() {
      Context popped;
      driver().cuCtxPopCurrent(&popped);
    }
  };

  Device device_;
  Context context_;
};

}  // namespace dlbench::cuda
