// Which kernel computes which operation. This file is compiled once for each instruction set.
#include "network/kernels/direct.h"
#include "network/kernels/first_layer.h"
#include "network/kernels/simple_layers.h"
#include "network/kernels/winograd.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {
namespace {

using Made = std::unique_ptr<Layer>;

template <class Product, int kRun>
Made make_first_layer(const Operation& operation, const Workshop& workshop) {
  if (operation.filter->window.stride == 1) return Made(new FirstLayer<Product, 1, kRun>(workshop, operation));
  return Made(new FirstLayer<Product, 2, kRun>(workshop, operation));
}

template <class Product, class Element>
Made make_winograd(const Operation& operation, const Workshop& workshop) {
  const int tile = winograd_tile(operation, sizeof(typename Product::Element));
  if (tile == 2) return Made(new WinogradLayer<Product, Element, 2>(workshop, operation));
  if (tile == 3) return Made(new WinogradLayer<Product, Element, 3>(workshop, operation));
  return Made(new WinogradLayer<Product, Element, 4>(workshop, operation));
}

// Tensors hold what `Product` multiplies, so that a 1x1 convolution reads them where they lie.
template <class Product, class WinogradProduct>
Made make(const Operation& operation, const Workshop& workshop) {
  using Element = typename Product::Element;
  if (operation.kind != Kind::kConvolution) return Made(new SimpleLayer<Element>(operation));
  if (!operation.filter) return Made(new DepthwiseLayer<Element>(workshop, operation));
  const Window& window = operation.filter->window;
  if (operation.input.buffer == View::kImage) {
    if constexpr (sizeof(Element) == 2) {
      if (divided_up(window.columns, 2) != 3) return make_first_layer<Product, 2>(operation, workshop);
    }
    return make_first_layer<Product, 3>(operation, workshop);
  }
  if (suits_winograd(window)) return make_winograd<WinogradProduct, Element>(operation, workshop);
  return Made(new DirectLayer<Product>(workshop, operation));
}

}  // namespace

std::unique_ptr<Layer> make_layer(const Operation& operation, const Workshop& workshop) {
#ifdef __AVX512BF16__
  if (!workshop.sixteen_bit) return avx512::make_layer(operation, workshop);  // the same instructions
  return make<Bf16Product, Int16Product>(operation, workshop);
#else
  if (!workshop.sixteen_bit) return make<FloatProduct, FloatProduct>(operation, workshop);
  return make<FloatProduct, Int16Product>(operation, workshop);
#endif
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
