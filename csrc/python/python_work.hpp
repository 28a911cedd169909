// Python callables as the sampling loop's work. Compiles under the full and the limited API.
#pragma once

#include <Python.h>

#include "cuda/sampling.hpp"
#include "sampling_loop.hpp"

namespace dlbench {

// Must equal INTERFACE in dlbench/native.py; raise both when the modules' functions change.
inline constexpr int kInterface = 7;

// A borrowed callable that takes no arguments.
class Callable {
 public:
  explicit Callable(PyObject* object) : object_(object) {
#ifndef Py_LIMITED_API
    vectorcall_ = PyVectorcall_Function(object);
#endif
  }

  bool is_none() const { return object_ == Py_None; }

  // False leaves the Python exception set. Freeing the result is part of a call's cost.
  bool operator()() const {
#ifndef Py_LIMITED_API
    PyObject* result =
        vectorcall_ ? vectorcall_(object_, nullptr, 0, nullptr) : PyObject_CallNoArgs(object_);
#else
    PyObject* result = PyObject_CallObject(object_, nullptr);
#endif
    if (result == nullptr) return false;
    Py_DECREF(result);
    return true;
  }

 private:
  PyObject* object_;
#ifndef Py_LIMITED_API
  vectorcallfunc vectorcall_;
#endif
};

class PythonWork {
 public:
  PythonWork(PyObject* call, PyObject* wait) : call_(call), wait_(wait) {}

  bool set_up() const { return true; }
  bool call() const { return call_(); }
  bool wait() const { return wait_.is_none() || wait_(); }
  // A built-in callable never runs the interpreter's signal handlers, so Ctrl-C is polled here.
  bool keep_going() const { return PyErr_CheckSignals() == 0; }

 private:
  Callable call_;
  Callable wait_;
};

// Work whose arguments come from `setup()`, anew for each call.
class PythonWorkWithSetup {
 public:
  PythonWorkWithSetup(PyObject* call, PyObject* wait, PyObject* setup)
      : call_(call), setup_(setup), plain_(call, wait) {}
  PythonWorkWithSetup(const PythonWorkWithSetup&) = delete;
  ~PythonWorkWithSetup() { Py_XDECREF(arguments_); }

  // Also frees the last call's arguments, and waits for whatever the setup has queued.
  bool set_up() {
    Py_CLEAR(arguments_);
    arguments_ = PyObject_CallObject(setup_, nullptr);
    if (arguments_ == nullptr) return false;
    if (!PyTuple_Check(arguments_)) {
      PyErr_SetString(PyExc_TypeError, "setup() must return the call's arguments as a tuple");
      return false;
    }
    return wait();
  }
  bool call() const {
    PyObject* result = PyObject_Call(call_, arguments_, nullptr);
    if (result == nullptr) return false;
    Py_DECREF(result);
    return true;
  }
  bool wait() const { return plain_.wait(); }
  bool keep_going() const { return plain_.keep_going(); }

 private:
  PyObject* call_;
  PyObject* setup_;
  PythonWork plain_;
  PyObject* arguments_ = nullptr;
};

// What both bindings run. `wait` and `setup` may be None. False leaves the Python exception set.
inline bool sample_python(PyObject* call, PyObject* wait, PyObject* setup, std::size_t calls,
                          std::vector<std::int64_t>& wall_ns) {
  if (setup == Py_None) {
    PythonWork work(call, wait);
    return sample_blocks(work, calls, wall_ns);
  }
  PythonWorkWithSetup work(call, wait, setup);
  return sample_blocks_with_setup(work, calls, wall_ns);
}

inline bool sample_python_on_gpu(PyObject* call, PyObject* wait, PyObject* setup, int ordinal,
                                 std::optional<std::uintptr_t> stream, bool cold_cache,
                                 std::vector<std::int64_t>& times_ns) {
  if (setup == Py_None) {
    PythonWork work(call, wait);
    return cuda::sample_calls(work, ordinal, stream, cold_cache, times_ns);
  }
  PythonWorkWithSetup work(call, wait, setup);
  return cuda::sample_calls(work, ordinal, stream, cold_cache, times_ns);
}

}  // namespace dlbench
