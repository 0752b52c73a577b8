// heads..., prototypes, extras, boxes, counts, geometry -> masks, mask_offsets
#include "yolort/masks.h"

#include "plugins/plugin.h"

namespace yolort::plugins {
namespace {

// A plugin cannot give uint8, so the masks' bytes are in int32 words.
class Masks final : public Cloneable<Masks> {
 public:
  static constexpr Identity kIdentity{"YolortMasks", "1", "max_det"};

  explicit Masks(const Fields& fields)
      : Cloneable(kIdentity, fields,
                  {{kLikeHeads, {fields.spec.extra().channels, -1, -1}},
                   {DataType::kFLOAT, {fields.max_det, fields.spec.extra().channels}},
                   {DataType::kFLOAT, {fields.max_det, 4}},
                   {DataType::kINT32, {1}},
                   {DataType::kFLOAT, {kWords<Geometry>}}},
                  {{DataType::kINT32, {kEngineMaskBytes / 4}}, {DataType::kINT32, {fields.max_det + int64_t{1}}}}) {
    require(fields.max_det > 0, "max_det must be positive");
    require(fields.spec.extra().kind == ExtraKind::kMask, "the heads have no mask branch");
  }

 private:
  void run(const Heads& heads, const PluginTensorDesc* descriptions, const void* const* inputs, void* const* outputs,
           void*, Stream stream) const override {
    MaskProblem problem{};
    problem.prototypes = linear_head(inputs[0], descriptions[0].dims);
    require(problem.prototypes.rows > 0 && problem.prototypes.columns > 0, "the prototypes' grid is empty");
    problem.dtype = heads.dtype;
    problem.batch = heads.batch;
    problem.rows = fields_.max_det;
    problem.width = heads.width;
    problem.height = heads.height;
    problem.coefficients = static_cast<const float*>(inputs[1]);
    problem.boxes = static_cast<const Box*>(inputs[2]);
    problem.counts = static_cast<const int32_t*>(inputs[3]);
    problem.geometry = static_cast<const Geometry*>(inputs[4]);
    problem.bits = static_cast<uint8_t*>(outputs[0]);
    problem.capacity = kEngineMaskBytes;
    problem.offsets = static_cast<int32_t*>(outputs[1]);
    cuda::masks(problem, stream);
  }
};

}  // namespace

IPluginCreatorInterface* masks_creator() {
  static auto* creator = new Creator<Masks>;
  return creator;
}

}  // namespace yolort::plugins
