// Which kernel computes which operation on AMD's cores. Large convolutions multiply in pairs of steps, and the rest are
// avx512_bf16's.
#include "network/kernels/direct.h"
#include "network/kernels/paired.h"
#include "network/kernels/winograd.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

std::unique_ptr<Kernel> make_kernel(const Operation& operation, const Operands& usual, const PackingContext& packing) {
  // In smaller layers, rounding the rows and finding their terms costs what the pairs save.
  constexpr int kLeastDepth = 96, kFewestOutputs = 64, kFewestWinogradChannels = 32;
  const bool is_dense = operation.kind == Kind::kConvolution && operation.filter;
  if (packing.sixteen_bit && is_dense && usual.input.storage != Storage::kImage) {
    const Window& window = operation.filter->window;
    const int inputs = padded(usual.input.channels), outputs = padded(usual.output.channels);
    if (suits_winograd(window) && !packing.sparse) {
      if (std::min(inputs, outputs) >= kFewestWinogradChannels)
        return winograd<PairedProduct, Bf16>(operation, usual, packing);
    } else if (int64_t{inputs} * window.rows * window.columns >= kLeastDepth && outputs >= kFewestOutputs) {
      return kernel_of<DirectLayer<PairedProduct>>(operation, packing, direct_method(operation));
    }
  }
  return avx512_bf16::make_kernel(operation, usual, packing);
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
