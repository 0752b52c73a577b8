// Which kernel computes which operation on AMX. Dense convolutions have their own, and the rest are avx512_bf16's.
#include "network/kernels/amx_windows.h"
#include "network/kernels/first_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {
namespace {

// For the first layer, whose windows do not lie as tiles do. Intel's vectors multiply float32 faster than bf16.
struct FloatToBf16Product : FloatProduct {
  using Stored = Bf16;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Operation& operation, const Operands& usual, const PackingContext& packing) {
  const bool is_first = usual.input.storage == Storage::kImage;
  if (!packing.sixteen_bit || !is_dense(operation) || (operation.pool && !is_first)) {
    return avx512_bf16::make_kernel(operation, usual, packing);
  }
  const Window& window = operation.filter->window;
  if (is_first) return first_layer<FloatToBf16Product, 3>(operation, packing);
  if (window.columns > 1 && window.dilation == 1 && !packing.sparse) {
    return kernel_of<AmxWindowLayer>(operation, packing, "AMX windows");
  }
  return kernel_of<DirectLayer<AmxProduct>>(operation, packing, direct_method(operation));
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
