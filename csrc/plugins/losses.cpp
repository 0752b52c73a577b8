// heads..., truths[, tree] -> terms, counts, gradients...
#include <cstring>

#include "plugins/plugin.h"
#include "yolort/aligned_loss.h"
#include "yolort/region_loss.h"

namespace yolort::plugins {
namespace {

struct Region {
  using Params = LossParams;
  static constexpr const char* kName = "YolortRegionLoss";
  static constexpr auto check = check_region_loss;
  static constexpr auto workspace = region_loss_workspace;
  static constexpr auto launch = cuda::region_loss;
};

struct Aligned {
  using Params = AlignedLossParams;
  static constexpr const char* kName = "YolortAlignedLoss";
  static constexpr auto check = check_aligned_loss;
  static constexpr auto workspace = aligned_loss_workspace;
  static constexpr auto launch = cuda::aligned_loss;
};

template <class Kind>
class Loss final : public Cloneable<Loss<Kind>> {
 public:
  using Params = typename Kind::Params;
  static constexpr Identity kIdentity{Kind::kName, "1", "params"};

  explicit Loss(const Fields& fields)
      : Cloneable<Loss>(kIdentity, fields, {{DataType::kFLOAT, {-1, kWords<Truth>}}},
                        {{DataType::kFLOAT, {kWords<LossTerms>}}, {DataType::kINT32, {kWords<TruthCounts>}}}, true) {
    require(fields.params.size() == kWords<Params>, "params has the wrong length");
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) const noexcept override {
    int64_t boxes = 0;
    for (int h = 0; h < this->head_count(); ++h) {
      boxes += this->fields_.spec.anchor_counts[h] * inputs[h].max.d[2] * inputs[h].max.d[3];
    }
    return Kind::workspace(inputs[0].max.d[0], boxes, inputs[this->head_count()].max.d[1]);
  }

 private:
  void run(const Heads& heads, const PluginTensorDesc* descriptions, const void* const* inputs, void* const* outputs,
           void* workspace, Stream stream) const override {
    Kind::check(heads);
    require(descriptions[0].dims.d[1] <= kMaxTruths, "there are too many truths");
    LossProblemOf<Params> problem{};
    std::memcpy(&problem.params, this->fields_.params.data(), sizeof(Params));
    problem.truths = static_cast<const Truth*>(inputs[0]);
    problem.truth_count = descriptions[0].dims.d[1];
    problem.terms = static_cast<LossTerms*>(outputs[0]);
    problem.counts = static_cast<TruthCounts*>(outputs[1]);
    problem.workspace = workspace;
    const PluginTensorDesc* head_descriptions = descriptions - heads.count;
    for (int h = 0; h < heads.count; ++h) problem.gradient[h] = linear_head(outputs[2 + h], head_descriptions[h].dims);
    Kind::launch(heads, problem, stream);
  }
};

}  // namespace

IPluginCreatorInterface* region_loss_creator() {
  static auto* creator = new Creator<Loss<Region>>;
  return creator;
}

IPluginCreatorInterface* aligned_loss_creator() {
  static auto* creator = new Creator<Loss<Aligned>>;
  return creator;
}

}  // namespace yolort::plugins
