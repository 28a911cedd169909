// dlbench._native: everything native, for the interpreter that dlbench was built for.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cuda/event_timer.hpp"
#include "cuda/shared_buffer.hpp"
#include "cuda/tracing.hpp"
#include "probes/probes.hpp"
#include "python_work.hpp"

namespace py = pybind11;

namespace {

std::vector<std::int64_t> sample(py::handle call, py::handle wait, std::size_t calls,
                                 std::size_t blocks, py::handle setup) {
  std::vector<std::int64_t> wall_ns(blocks);
  if (!dlbench::sample_python(call.ptr(), wait.ptr(), setup.ptr(), calls, wall_ns)) {
    throw py::error_already_set();
  }
  return wall_ns;
}

std::vector<std::int64_t> sample_cuda(py::handle call, py::handle wait, std::size_t calls,
                                      int ordinal, std::optional<std::uintptr_t> stream,
                                      bool cold_cache, py::handle setup) {
  std::vector<std::int64_t> times_ns(calls);
  if (!dlbench::sample_python_on_gpu(call.ptr(), wait.ptr(), setup.ptr(), ordinal, stream,
                                     cold_cache, times_ns)) {
    throw py::error_already_set();
  }
  return times_ns;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("INTERFACE") = dlbench::kInterface;
  module.attr("BINDING") = "pybind11";
  module.attr("CLOCK") = dlbench::kClockName;
  module.def("now_ns", &dlbench::now_ns);
  module.def("resolution_ns", &dlbench::measure_resolution_ns);
  module.def("sample", &sample, py::arg("call"), py::arg("wait"), py::arg("calls"),
             py::arg("blocks"), py::arg("setup") = py::none());
  module.def("sample_cuda", &sample_cuda, py::arg("call"), py::arg("wait"), py::arg("calls"),
             py::arg("ordinal"), py::arg("stream"), py::arg("cold_cache"),
             py::arg("setup") = py::none());
  // The GPU may be waiting for work that another Python thread has yet to queue.
  using Blocking = py::call_guard<py::gil_scoped_release>;
  module.def("start_tracing", &dlbench::cuda::start_tracing);
  module.def("take_records", &dlbench::cuda::take_records, Blocking());
  module.def("stop_tracing", &dlbench::cuda::stop_tracing, Blocking());
  module.def("flush_cache", &dlbench::cuda::flush_cache, Blocking());
  module.def("share_buffer", [](int ordinal, std::size_t bytes) {
    const auto [address, handle] = dlbench::cuda::share_buffer(ordinal, bytes);
    return py::make_tuple(address, py::bytes(handle));
  });
  module.def("open_buffer", &dlbench::cuda::open_buffer);
  module.def("cuda_device_name", &dlbench::cuda::device_name);
  module.def("cuda_device_uuids", &dlbench::cuda::device_uuids);
  module.def("cuda_device_attributes", &dlbench::cuda::device_attributes);
  module.def("instruction_set", &dlbench::probes::instruction_set);
  module.def("peak_flop_per_s", &dlbench::probes::peak_flop_per_s);
  module.def("bandwidth_bytes_per_s", &dlbench::probes::bandwidth_bytes_per_s);
  module.def("yardstick_ns", &dlbench::probes::yardstick_ns);

  using dlbench::cuda::EventTimer;
  py::class_<EventTimer>(module, "EventTimer", py::module_local())
      .def(py::init<int, std::uintptr_t, std::size_t>())
      .def("start", &EventTimer::start)
      .def("stop", &EventTimer::stop)
      .def("elapsed_ns", &EventTimer::elapsed_ns, Blocking())
      .def("synchronize_device", &EventTimer::synchronize_device, Blocking());
}
