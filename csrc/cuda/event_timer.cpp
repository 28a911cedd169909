#include "cuda/event_timer.hpp"

#include <cmath>

namespace dlbench::cuda {

EventTimer::EventTimer(int ordinal, std::uintptr_t stream, std::size_t spans)
    : context_(ordinal), stream_(reinterpret_cast<Stream>(stream)) {
  events_.reserve(2 * spans);
  try {
    context_.enter([&] {
      Context owner;
      DLBENCH_CUDA(cuStreamGetCtx, stream_, &owner);
      if (owner != context_.handle()) {
        throw Error("the stream does not belong to cuda:" + std::to_string(ordinal));
      }
      while (events_.size() < 2 * spans) {
        Event event;
        DLBENCH_CUDA(cuEventCreate, &event, kEventDefault);
        events_.push_back(event);
      }
    });
  } catch (...) {
    destroy_events();
    throw;
  }
}

std::int64_t EventTimer::elapsed_ns(std::size_t span) const {
  const Event start = events_.at(2 * span), stop = events_.at(2 * span + 1);
  float milliseconds = 0;
  context_.enter([&] {
    DLBENCH_CUDA(cuEventSynchronize, stop);
    DLBENCH_CUDA(cuEventElapsedTime, &milliseconds, start, stop);
  });
  return std::llround(double{milliseconds} * 1e6);
}

void EventTimer::record(Event event) const {
  context_.enter([&] { DLBENCH_CUDA(cuEventRecord, event, stream_); });
}

void EventTimer::destroy_events() noexcept {
  context_.clean_up([&] {
    for (const Event event : events_) driver().cuEventDestroy(event);
  });
}

}  // namespace dlbench::cuda
