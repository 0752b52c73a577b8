// heads..., settings, class_conf, best, records, geometry[, tree] -> boxes, scores, classes, counts, indices
#include "yolort/nms.h"

#include "plugins/plugin.h"

namespace yolort::plugins {
namespace {

// Version 1, which stored engines name, has no indices.
template <bool kIndices>
class Nms final : public Cloneable<Nms<kIndices>> {
 public:
  static constexpr Identity kIdentity{"YolortNms", kIndices ? "2" : "1", "max_det"};

  explicit Nms(const Fields& fields)
      : Cloneable<Nms>(kIdentity, fields,
                       {{DataType::kFLOAT, {kWords<Settings>}},
                        {DataType::kFLOAT, {fields.spec.classes}},
                        {DataType::kFLOAT, {kBoxes}},
                        {DataType::kINT32, {kBoxes, kWords<Record>}},
                        {DataType::kFLOAT, {kWords<Geometry>}}},
                       output_ports(fields.max_det)) {
    require(fields.max_det > 0, "max_det must be positive");
  }

 private:
  static std::vector<Port> output_ports(int64_t rows) {
    std::vector<Port> ports{
        {DataType::kFLOAT, {rows, 4}}, {DataType::kFLOAT, {rows}}, {DataType::kINT32, {rows}}, {DataType::kINT32, {1}}};
    if (kIndices) ports.push_back({DataType::kINT32, {rows}});
    return ports;
  }

  void run(const Heads& heads, const PluginTensorDesc*, const void* const* inputs, void* const* outputs, void*,
           Stream stream) const override {
    Detections detections{};
    detections.boxes = static_cast<Box*>(outputs[0]);
    detections.scores = static_cast<float*>(outputs[1]);
    detections.classes = static_cast<int32_t*>(outputs[2]);
    detections.counts = static_cast<int32_t*>(outputs[3]);
    detections.indices = kIndices ? static_cast<int32_t*>(outputs[4]) : nullptr;
    detections.capacity = this->fields_.max_det;
    cuda::nms(heads, {static_cast<const Settings*>(inputs[0]), static_cast<const float*>(inputs[1])},
              {static_cast<float*>(const_cast<void*>(inputs[2])), static_cast<Record*>(const_cast<void*>(inputs[3]))},
              static_cast<const Geometry*>(inputs[4]), detections, stream);
  }
};

}  // namespace

IPluginCreatorInterface* nms_creator() {
  static auto* creator = new Creator<Nms<true>>;
  return creator;
}

IPluginCreatorInterface* nms_version_1_creator() {
  static auto* creator = new Creator<Nms<false>>;
  return creator;
}

}  // namespace yolort::plugins
