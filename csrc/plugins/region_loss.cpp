// heads..., truths[, tree] -> terms, counts, gradients...
#include "yolort/region_loss.h"

#include <cstring>

#include "plugins/plugin.h"

namespace yolort::plugins {
namespace {

class RegionLoss final : public Cloneable<RegionLoss> {
 public:
  static constexpr Identity kIdentity{"YolortRegionLoss", "1", "params"};

  explicit RegionLoss(const Fields& fields)
      : Cloneable(kIdentity, fields, {{DataType::kFLOAT, {-1, kWords<Truth>}}},
                  {{DataType::kFLOAT, {kWords<LossTerms>}}, {DataType::kINT32, {kWords<TruthCounts>}}}, true) {
    require(fields.params.size() == kWords<LossParams>, "params has the wrong length");
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) const noexcept override {
    int64_t boxes = 0;
    for (int h = 0; h < head_count(); ++h) {
      boxes += fields_.spec.anchor_counts[h] * inputs[h].max.d[2] * inputs[h].max.d[3];
    }
    return region_loss_workspace(inputs[0].max.d[0], boxes, inputs[head_count()].max.d[1]);
  }

 private:
  void run(const Heads& heads, const PluginTensorDesc* descriptions, const void* const* inputs, void* const* outputs,
           void* workspace, Stream stream) const override {
    require(has_loss(heads), "the loss needs [yolo] or [region] heads");
    require(descriptions[0].dims.d[1] <= kMaxTruths, "there are too many truths");
    LossProblem problem{};
    std::memcpy(&problem.params, fields_.params.data(), sizeof(LossParams));
    problem.truths = static_cast<const Truth*>(inputs[0]);
    problem.truth_count = descriptions[0].dims.d[1];
    problem.terms = static_cast<LossTerms*>(outputs[0]);
    problem.counts = static_cast<TruthCounts*>(outputs[1]);
    problem.workspace = workspace;
    const PluginTensorDesc* head_descriptions = descriptions - heads.count;
    for (int h = 0; h < heads.count; ++h) problem.gradient[h] = linear_head(outputs[2 + h], head_descriptions[h].dims);
    cuda::region_loss(heads, problem, stream);
  }
};

}  // namespace

IPluginCreatorInterface* region_loss_creator() {
  static auto* creator = new Creator<RegionLoss>;
  return creator;
}

}  // namespace yolort::plugins
