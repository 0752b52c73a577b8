// Layers with no weights, whose rows are computed apart.
#pragma once

#include "network/kernels/tiling.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

struct NoWeights {
  NoWeights(const PackingContext&, const Operation&) {}
};

template <class Element>
Element* row_of(const Context& context, const View& view, int row) {
  return in_arena<Element>(context, view) + int64_t{row} * view.columns * view.pitch;
}

// Computes one row of the output. The operands are a copy, which the function's stores cannot change.
using RowFunction = void(const Context& context, const Operation& operation, const Operands operands, int row);

template <RowFunction kCompute>
class RowLayer final : public Layer {
 public:
  using Weights = NoWeights;

  RowLayer(const Operation& operation, const Weights&, const Operands& operands)
      : operation_(operation), operands_(operands) {}

  void run(const Context& context) const override {
    for_rows(context, operands_.output.rows, [&](int, int first, int end) {
      for (int row = first; row < end; ++row) kCompute(context, operation_, operands_, row);
    });
  }

 private:
  const Operation& operation_;
  Operands operands_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
