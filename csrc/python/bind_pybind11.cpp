// dlbench._native: everything native, for the interpreter that dlbench was built for.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "python_work.hpp"
#include "sampling_loop.hpp"

namespace py = pybind11;

namespace {

std::vector<std::int64_t> sample(py::handle call, py::handle wait, std::size_t calls,
                                 std::size_t blocks) {
  std::vector<std::int64_t> wall_ns(blocks);
  dlbench::PythonWork work(call.ptr(), wait.ptr());
  if (!dlbench::sample_blocks(work, calls, wall_ns)) throw py::error_already_set();
  return wall_ns;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("INTERFACE") = dlbench::kInterface;
  module.attr("BINDING") = "pybind11";
  module.attr("CLOCK") = dlbench::kClockName;
  module.def("now_ns", &dlbench::now_ns);
  module.def("resolution_ns", &dlbench::measure_resolution_ns);
  module.def("sample", &sample);
}
