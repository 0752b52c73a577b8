// Drawing on a frame.
#pragma once

#include "arguments.h"
#include "yolort/paint.h"

namespace yolort::python {

inline void bind_paint(py::module_& module) {
  module.def("paint", [](const FrameTuple& fields, cpu::Colour colour, int left, int top, py::object coverage) {
    const Frame frame = frame_from(fields, false, Access::kWrite);
    const Tensor shares(coverage, "coverage", false);
    shares.expect_shape({-1, -1});
    shares.expect(shares.dtype == "uint8", "must be uint8");
    const Plane values{reinterpret_cast<const uint8_t*>(shares.data), shares.strides[0], shares.strides[1]};
    cpu::paint(frame, colour,
               {values, left, top, static_cast<int>(shares.shape[1]), static_cast<int>(shares.shape[0])});
  });
  module.def("stroke", [](const FrameTuple& fields, cpu::Colour colour, const std::vector<std::array<float, 4>>& lines,
                          float thickness) {
    const Frame frame = frame_from(fields, false, Access::kWrite);
    for (const auto& [x0, y0, x1, y1] : lines) cpu::stroke(frame, colour, x0, y0, x1, y1, thickness);
  });
}

}  // namespace yolort::python
