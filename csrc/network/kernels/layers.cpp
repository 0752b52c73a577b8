// Which kernel computes which operation. This file is compiled once for each instruction set but AMD's and AMX.
#include "network/kernels/attention.h"
#include "network/kernels/copies.h"
#include "network/kernels/direct.h"
#include "network/kernels/elementwise.h"
#include "network/kernels/first_layer.h"
#include "network/kernels/narrow.h"
#include "network/kernels/pooling.h"
#include "network/kernels/winograd.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {
namespace {

// Tensors hold what `Product` multiplies, so that a 1x1 convolution reads them where they lie.
template <class Product, class WinogradProduct>
class Chooser {
 public:
  using Element = typename Product::Element;

  Chooser(const Operation& operation, const Operands& usual, const PackingContext& packing)
      : operation_(operation), usual_(usual), packing_(packing) {}

  std::unique_ptr<Kernel> kernel() const {
    switch (operation_.kind) {
      case Kind::kMaxPool:
        return make<PoolLayer<Element, true>>("max pool");
      case Kind::kAveragePool:
        return make<PoolLayer<Element, false>>("average pool");
      case Kind::kGlobalMaxPool:
        return make<GlobalPoolLayer<Element, true>>("global max pool");
      case Kind::kGlobalAveragePool:
        return make<GlobalPoolLayer<Element, false>>("global average pool");
      case Kind::kUpsample:
        return make<RowLayer<upsample_row<Element>>>("upsample");
      case Kind::kAdd:
        return make<RowLayer<add_row<Element>>>("add");
      case Kind::kMultiply:
        return make<RowLayer<multiply_row<Element>>>("multiply");
      case Kind::kScale:
        return make<ScaleLayer<Element>>("scale");
      case Kind::kCopy:
        return make<RowLayer<copy_row<Element>>>("copy");
      case Kind::kSelect:
        return make<RowLayer<select_row<Element>>>("select");
      case Kind::kSpaceToDepth:
        return make<RowLayer<space_to_depth_row<Element>>>("space to depth");
      case Kind::kDepthToSpace:
        return make<RowLayer<depth_to_space_row<Element>>>("depth to space");
      case Kind::kDarknetReorg:
        return make<RowLayer<darknet_reorg_row<Element>>>("reorg");
      case Kind::kAttention:
        return make<AttentionLayer<FloatProduct, Element>>("attention");
      case Kind::kConvolution:
        break;
    }
    if (!operation_.filter) return make<DepthwiseLayer<Element>>("depthwise");
    if (operation_.depthwise) return direct();
    const Window& window = operation_.filter->window;
    if (usual_.input.storage == Storage::kImage) {
      if constexpr (sizeof(Element) == 2) {
        if (divided_up(window.columns, 2) != 3) return first_layer<Product, 2>(operation_, packing_);
      }
      return first_layer<Product, 3>(operation_, packing_);
    }
    if constexpr (!kIsScaled<WinogradProduct> || !std::is_same_v<Element, float>) {
      if (is_narrow()) return make<NarrowLayer<Product>>("narrow");
    }
    if (suits_winograd(window) && !packing_.sparse)
      return winograd<WinogradProduct, Element>(operation_, usual_, packing_);
    if (suits_strided_winograd(window, usual_)) return strided_winograd<WinogradProduct, Element>(operation_, packing_);
    return direct();
  }

 private:
  template <class LayerType>
  std::unique_ptr<Kernel> make(const char* method) const {
    return kernel_of<LayerType>(operation_, packing_, method);
  }

  bool is_narrow() const {
    constexpr int kMostPairs = 512;  // of an input and an output channel. With more, Winograd's method is faster
    const Window& window = operation_.filter->window;
    const int inputs = padded(usual_.input.channels), outputs = padded(usual_.output.channels);
    if (window.rows != NarrowLayer<Product>::kRows || window.dilation > 1 ||
        inputs > NarrowLayer<Product>::kMostChannels)
      return false;
    if (packing_.sparse || operation_.pool) return false;
    return !suits_winograd(window) || (sizeof(Element) == 2 && inputs * outputs <= kMostPairs);
  }

  // Rounding a row pays only if enough output channels then use it.
  std::unique_ptr<Kernel> direct() const {
    constexpr int kFewestOutputs = 32;
    const char* method = direct_method(operation_);
    if constexpr (kDirectInt16 && kIsScaled<WinogradProduct>) {
      if (padded(operation_.output.channels) >= kFewestOutputs) return make<DirectLayer<Int16Product>>(method);
    }
    return make<DirectLayer<Product>>(method);
  }

  const Operation& operation_;
  const Operands& usual_;
  const PackingContext& packing_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Operation& operation, const Operands& usual, const PackingContext& packing) {
  // VNNI and bf16 add nothing to float32, so those sets borrow the plain set's kernels.
#if defined(__AVX512VNNI__)
  if (!packing.sixteen_bit) return avx512::make_kernel(operation, usual, packing);
#elif defined(__AVXVNNI__)
  if (!packing.sixteen_bit) return avx2::make_kernel(operation, usual, packing);
#else
  if (!packing.sixteen_bit) return Chooser<FloatProduct, FloatProduct>(operation, usual, packing).kernel();
#endif
#ifdef __AVX512BF16__
  return Chooser<Bf16Product, Int16Product>(operation, usual, packing).kernel();
#else
  return Chooser<FloatProduct, Int16Product>(operation, usual, packing).kernel();
#endif
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
