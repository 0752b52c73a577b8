// The augmentation kernels. Each takes contiguous [height, width, 3] uint8 images, and returns a new one.
#pragma once

#include <array>

#include "tensor.h"
#include "yolort/augment.h"

namespace yolort::python {

inline RgbImage<const uint8_t> rgb_from(py::handle object, const char* name) {
  const Tensor image(object, name, false);
  const uint8_t* data = image.as<uint8_t>("uint8", {-1, -1, 3});
  return {data, image.shape[1], image.shape[0]};
}

// A new image, whose bytes `write` fills without the GIL.
template <class Write>
py::array_t<uint8_t> new_rgb(int64_t width, int64_t height, Write write) {
  py::array_t<uint8_t> image(std::vector<int64_t>{height, width, 3});
  uint8_t* data = image.mutable_data();
  {
    py::gil_scoped_release unlocked;
    write(data);
  }
  return image;
}

inline void bind_augment(py::module_& module) {
  using Pair = std::array<double, 2>;
  module.def("warp", [](py::object rgb, Pair scale, Pair offset, std::array<int32_t, 2> size, uint8_t fill) {
    const auto source = rgb_from(rgb, "the image");
    return new_rgb(size[0], size[1], [&](uint8_t* target) {
      cpu::warp(source, {scale[0], offset[0]}, {scale[1], offset[1]}, fill, {target, size[0], size[1]});
    });
  });
  module.def("recolour", [](py::object rgb, float hue, float saturation, float exposure) {
    const auto source = rgb_from(rgb, "the image");
    return new_rgb(source.width, source.height, [&](uint8_t* target) {
      cpu::recolour(source.data, source.width * source.height, {hue, saturation, exposure}, target);
    });
  });
  module.def("blend", [](py::object first_rgb, py::object second_rgb, float share) {
    const auto first = rgb_from(first_rgb, "the first image"), second = rgb_from(second_rgb, "the second image");
    require(first.width == second.width && first.height == second.height, "the images must have one size");
    return new_rgb(first.width, first.height, [&](uint8_t* target) {
      cpu::blend(first.data, second.data, 3 * first.width * first.height, share, target);
    });
  });
}

}  // namespace yolort::python
