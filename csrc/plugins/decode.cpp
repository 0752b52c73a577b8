// heads..., settings, class_conf[, tree] -> best, records
#include "yolort/decode.h"

#include "plugins/plugin.h"

namespace yolort::plugins {
namespace {

class Decode final : public Cloneable<Decode> {
 public:
  static constexpr Identity kIdentity{"YolortDecode", "1", ""};

  explicit Decode(const Fields& fields)
      : Cloneable(kIdentity, fields,
                  {{DataType::kFLOAT, {kWords<Settings>}}, {DataType::kFLOAT, {fields.spec.classes}}},
                  {{DataType::kFLOAT, {kBoxes}}, {DataType::kINT32, {kBoxes, kWords<Record>}}}) {}

 private:
  void run(const Heads& heads, const PluginTensorDesc*, const void* const* inputs, void* const* outputs, void*,
           Stream stream) const override {
    cuda::decode(heads, {static_cast<const Settings*>(inputs[0]), static_cast<const float*>(inputs[1])},
                 {static_cast<float*>(outputs[0]), static_cast<Record*>(outputs[1])}, stream);
  }
};

}  // namespace

IPluginCreatorInterface* decode_creator() {
  static auto* creator = new Creator<Decode>;  // never destroyed: TensorRT's registry may outlive static objects
  return creator;
}

}  // namespace yolort::plugins
