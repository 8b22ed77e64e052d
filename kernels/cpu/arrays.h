// Checked access to the NumPy arrays that Python passes. Nothing is converted or copied.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>

#include "memory.h"

namespace CHANNELKAN_NAMESPACE {

namespace py = pybind11;
using Array = py::array;
using Shape = std::initializer_list<Index>;
constexpr Index kAny = -1;

inline void require(bool condition, const char* subject, const char* complaint) {
  if (!condition) throw py::value_error(std::string(subject) + " " + complaint);
}

// The floats of an array of that shape and element type.
template <class Element = float>
const float* input(const Array& array, const char* name, Shape shape) {
  require(py::isinstance<py::array_t<Element, py::array::c_style>>(array), name,
          sizeof(Element) == sizeof(float) ? "must be contiguous float32"
                                           : "must be contiguous complex64");
  require(reinterpret_cast<uintptr_t>(array.data()) % alignof(float) == 0, name, "must be aligned");
  require(array.size() > 0, name, "must not be empty");
  const auto fits = [](Index wanted, Index size) { return wanted == kAny || wanted == size; };
  require(std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), fits),
          name, "has the wrong shape");
  return static_cast<const float*>(array.data());
}

template <class Element = float>
float* output(const Array& array, const char* name, Shape shape) {
  require(array.writeable(), name, "must be writeable");
  float* data = const_cast<float*>(input<Element>(array, name, shape));
  prefer_huge_pages(data, array.nbytes());
  return data;
}

inline Index bounded(Index value, const char* name, Index least, Index most) {
  require(least <= value && value <= most, name, "is out of range");
  return value;
}

}  // namespace CHANNELKAN_NAMESPACE
