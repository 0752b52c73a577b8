// heads..., indices, geometry -> extras
#include "yolort/gather.h"

#include "plugins/plugin.h"

namespace yolort::plugins {
namespace {

class Gather final : public Cloneable<Gather> {
 public:
  static constexpr Identity kIdentity{"YolortGather", "1", "max_det"};

  explicit Gather(const Fields& fields)
      : Cloneable(kIdentity, fields, {{DataType::kINT32, {fields.max_det}}, {DataType::kFLOAT, {kWords<Geometry>}}},
                  {{DataType::kFLOAT, {fields.max_det, gathered_width(fields.spec.extra())}}}) {
    require(fields.max_det > 0, "max_det must be positive");
    require(fields.spec.extra().kind != ExtraKind::kNone, "the heads have no extra branch");
  }

 private:
  void run(const Heads& heads, const PluginTensorDesc*, const void* const* inputs, void* const* outputs, void*,
           Stream stream) const override {
    const Gathering gathering{static_cast<const int32_t*>(inputs[0]), static_cast<const Geometry*>(inputs[1]),
                              static_cast<float*>(outputs[0]), fields_.max_det, gathered_width(heads.extra)};
    cuda::gather(heads, gathering, stream);
  }
};

}  // namespace

IPluginCreatorInterface* gather_creator() {
  static auto* creator = new Creator<Gather>;
  return creator;
}

}  // namespace yolort::plugins
