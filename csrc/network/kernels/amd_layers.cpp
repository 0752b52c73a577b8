// Which kernel computes which operation on AMD's cores. Large convolutions multiply in pairs of steps, attention is in
// bf16 where there is any, and the rest are another instruction set's. This file is compiled for AVX-512 with bf16, and
// for AVX2.
#include "network/kernels/attention.h"
#include "network/kernels/direct.h"
#include "network/kernels/paired.h"
#include "network/kernels/winograd.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {
namespace {

// In smaller layers, rounding the rows and finding their terms costs what the pairs save.
constexpr int kFewestOutputs = 64;

#ifdef __AVX512BF16__
constexpr int kLeastDepth = 96, kFewestWinogradChannels = 32;

std::unique_ptr<Kernel> unpaired(const Operation& operation, const Operands& usual, const PackingContext& packing) {
  // Unlike Intel's vectors, AMD's multiply bf16 faster than float32.
  if (packing.sixteen_bit && operation.kind == Kind::kAttention) {
    return kernel_of<AttentionLayer<Bf16Product, Bf16>>(operation, packing, "attention");
  }
  return avx512_bf16::make_kernel(operation, usual, packing);
}
#else
constexpr int kLeastDepth = 64, kFewestWinogradChannels = 48;

// Zen 1 and 2 multiply plain int16 no faster than float32.
std::unique_ptr<Kernel> unpaired(const Operation& operation, const Operands& usual, PackingContext packing) {
  packing.sixteen_bit = false;
  return avx2::make_kernel(operation, usual, packing);
}
#endif

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Operation& operation, const Operands& usual, const PackingContext& packing) {
  if (packing.sixteen_bit && is_dense(operation) && usual.input.storage != Storage::kImage) {
    const Window& window = operation.filter->window;
    const int inputs = padded(usual.input.channels), outputs = padded(usual.output.channels);
    if (suits_winograd(window) && !packing.sparse) {
      if (std::min(inputs, outputs) >= kFewestWinogradChannels)
        return winograd<PairedProduct, PairedProduct::Stored>(operation, usual, packing);
    } else if (int64_t{inputs} * window.rows * window.columns >= kLeastDepth && outputs >= kFewestOutputs) {
      if (suits_strided_winograd(window, usual))
        return strided_winograd<PairedProduct, PairedProduct::Stored>(operation, packing);
      return kernel_of<DirectLayer<PairedProduct>>(operation, packing, direct_method(operation));
    }
  }
  return unpaired(operation, usual, packing);
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
