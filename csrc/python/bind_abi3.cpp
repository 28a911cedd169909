// dlbench._native_abi3: the sampling loop on the stable ABI, for workers in other interpreters.
#include "python_work.hpp"  // Python.h has to come before the standard headers.

#include <exception>
#include <new>

#include "cuda/shared_buffer.hpp"
#include "cuda/tracing.hpp"

namespace {

PyObject* to_list(const std::vector<std::int64_t>& values) {
  PyObject* list = PyList_New(static_cast<Py_ssize_t>(values.size()));
  if (list == nullptr) return nullptr;
  for (std::size_t index = 0; index < values.size(); ++index) {
    PyObject* item = PyLong_FromLongLong(values[index]);
    if (item == nullptr) {
      Py_DECREF(list);
      return nullptr;
    }
    PyList_SetItem(list, static_cast<Py_ssize_t>(index), item);
  }
  return list;
}

// No C++ exception may unwind into the interpreter.
template <class Body>
PyObject* translate_exceptions(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

bool are_counts(Py_ssize_t calls, Py_ssize_t blocks) {
  if (calls >= 0 && blocks >= 0) return true;
  PyErr_SetString(PyExc_TypeError, "counts cannot be negative");
  return false;
}

PyObject* sample(PyObject*, PyObject* arguments) {
  PyObject *call, *wait, *setup = Py_None;
  Py_ssize_t calls, blocks;
  if (!PyArg_ParseTuple(arguments, "OOnn|O", &call, &wait, &calls, &blocks, &setup)) return nullptr;
  if (!are_counts(calls, blocks)) return nullptr;
  return translate_exceptions([&]() -> PyObject* {
    std::vector<std::int64_t> wall_ns(blocks);
    return dlbench::sample_python(call, wait, setup, calls, wall_ns) ? to_list(wall_ns) : nullptr;
  });
}

PyObject* sample_cuda(PyObject*, PyObject* arguments) {
  PyObject *call, *wait, *handle, *setup = Py_None;
  Py_ssize_t calls;
  int ordinal, cold_cache;
  if (!PyArg_ParseTuple(arguments, "OOniOp|O", &call, &wait, &calls, &ordinal, &handle, &cold_cache,
                        &setup) ||
      !are_counts(calls, 0)) {
    return nullptr;
  }
  std::optional<std::uintptr_t> stream;
  if (handle != Py_None) stream = PyLong_AsUnsignedLongLong(handle);
  if (PyErr_Occurred()) return nullptr;
  return translate_exceptions([&]() -> PyObject* {
    std::vector<std::int64_t> times_ns(calls);
    const bool done =
        dlbench::sample_python_on_gpu(call, wait, setup, ordinal, stream, cold_cache, times_ns);
    return done ? to_list(times_ns) : nullptr;
  });
}

PyObject* start_tracing(PyObject*, PyObject* arguments) {
  const char* library;
  if (!PyArg_ParseTuple(arguments, "s", &library)) return nullptr;
  return translate_exceptions([&]() -> PyObject* {
    dlbench::cuda::start_tracing(library);
    return Py_BuildValue("");
  });
}

PyObject* take_records(PyObject*, PyObject*) {
  return translate_exceptions([] { return to_list(dlbench::cuda::take_records()); });
}

PyObject* stop_tracing(PyObject*, PyObject*) {
  dlbench::cuda::stop_tracing();
  return Py_BuildValue("");
}

PyObject* flush_cache(PyObject*, PyObject* arguments) {
  int ordinal;
  if (!PyArg_ParseTuple(arguments, "i", &ordinal)) return nullptr;
  return translate_exceptions([&]() -> PyObject* {
    dlbench::cuda::flush_cache(ordinal);
    return Py_BuildValue("");
  });
}

PyObject* share_buffer(PyObject*, PyObject* arguments) {
  int ordinal;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(arguments, "in", &ordinal, &bytes) || !are_counts(bytes, 0)) return nullptr;
  return translate_exceptions([&]() -> PyObject* {
    const auto [address, handle] = dlbench::cuda::share_buffer(ordinal, bytes);
    return Py_BuildValue("KN", address, PyBytes_FromStringAndSize(handle.data(), handle.size()));
  });
}

PyObject* open_buffer(PyObject*, PyObject* arguments) {
  int ordinal;
  PyObject* handle;
  if (!PyArg_ParseTuple(arguments, "iS", &ordinal, &handle)) return nullptr;
  return translate_exceptions([&]() -> PyObject* {
    const std::string bytes(PyBytes_AsString(handle), PyBytes_Size(handle));
    return PyLong_FromUnsignedLongLong(dlbench::cuda::open_buffer(ordinal, bytes));
  });
}

PyObject* now_ns(PyObject*, PyObject*) { return PyLong_FromLongLong(dlbench::now_ns()); }

PyObject* resolution_ns(PyObject*, PyObject*) {
  return PyLong_FromLongLong(dlbench::measure_resolution_ns());
}

PyMethodDef methods[] = {
    {"now_ns", now_ns, METH_NOARGS, nullptr},
    {"resolution_ns", resolution_ns, METH_NOARGS, nullptr},
    {"sample", sample, METH_VARARGS, nullptr},
    {"sample_cuda", sample_cuda, METH_VARARGS, nullptr},
    {"start_tracing", start_tracing, METH_VARARGS, nullptr},
    {"take_records", take_records, METH_NOARGS, nullptr},
    {"stop_tracing", stop_tracing, METH_NOARGS, nullptr},
    {"flush_cache", flush_cache, METH_VARARGS, nullptr},
    {"share_buffer", share_buffer, METH_VARARGS, nullptr},
    {"open_buffer", open_buffer, METH_VARARGS, nullptr},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_native_abi3", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr,
};

}  // namespace

PyMODINIT_FUNC PyInit__native_abi3() {
  PyObject* module = PyModule_Create(&definition);
  if (module == nullptr) return nullptr;
  if (PyModule_AddIntConstant(module, "INTERFACE", dlbench::kInterface) < 0 ||
      PyModule_AddStringConstant(module, "BINDING", "abi3") < 0 ||
      PyModule_AddStringConstant(module, "CLOCK", dlbench::kClockName) < 0) {
    Py_DECREF(module);
    return nullptr;
  }
  return module;
}
