// Packs the weights of a kind of layer once, and makes such a layer for each shape.
#pragma once

#include "network/layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class LayerType>
class KernelOf final : public Kernel {
 public:
  KernelOf(const Operation& operation, const PackingContext& packing, const char* method)
      : operation_(operation), weights_(packing, operation), method_(method) {}

  std::unique_ptr<Layer> plan(const Operands& operands) const override {
    return std::make_unique<LayerType>(operation_, weights_, operands);
  }
  std::string method() const override { return method_; }

 private:
  const Operation& operation_;
  typename LayerType::Weights weights_;
  const char* method_;
};

template <class LayerType>
std::unique_ptr<Kernel> kernel_of(const Operation& operation, const PackingContext& packing, const char* method) {
  return std::make_unique<KernelOf<LayerType>>(operation, packing, method);
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
