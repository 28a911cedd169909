// Python callables as the sampling loop's work. Compiles under the full and the limited API.
#pragma once

#include <Python.h>

namespace dlbench {

// Must equal INTERFACE in dlbench/native.py; raise both when the modules' functions change.
inline constexpr int kInterface = 4;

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

  bool call() const { return call_(); }
  bool wait() const { return wait_.is_none() || wait_(); }
  // A built-in callable never runs the interpreter's signal handlers, so Ctrl-C is polled here.
  bool keep_going() const { return PyErr_CheckSignals() == 0; }

 private:
  Callable call_;
  Callable wait_;
};

}  // namespace dlbench
