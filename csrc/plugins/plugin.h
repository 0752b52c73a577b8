// What the plugins share: their fields, their first inputs (the heads), their optional last input (the class
// tree), and everything that IPluginV3 asks for besides the op itself. docs/deployment.md lists the tensors.
#pragma once

#include <NvInferRuntime.h>

#include <exception>
#include <initializer_list>
#include <optional>
#include <vector>

#include "yolort/heads.h"

namespace yolort::plugins {

using namespace nvinfer1;

inline constexpr char kNamespace[] = "";

// Stored engines name a plugin and its version, so a plugin whose outputs change gets a new version.
struct Identity {
  const char *name, *version;
  const char* own_field;  // which it takes besides those of the heads, or ""
};

void log_error(const char* plugin, const char* message) noexcept;

// No exception may cross into TensorRT: log it and give `failure`.
template <class Result, class Body>
Result guarded(const char* plugin, Result failure, Body body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    log_error(plugin, error.what());
  } catch (...) {
    log_error(plugin, "unknown error");
  }
  return failure;
}

// The same list creates a plugin and is stored in the plan.
struct Fields {
  HeadSpec spec;
  int32_t has_tree = 0;       // whether the last input is the class tree
  int32_t max_det = 0;        // YolortNms, YolortGather and YolortMasks
  std::vector<float> params;  // the losses

  static Fields parse(const PluginFieldCollection& collection);
  std::vector<PluginField> list(const char* own_field) const;  // points into this object
};

// A head in TensorRT's linear format.
HeadTensor linear_head(const void* data, const Dims& dims);

// A tensor besides the heads: its type, and its shape after the batch. A side of -1 is free.
struct Port {
  std::optional<DataType> type;
  std::vector<int64_t> shape;
};

inline constexpr std::nullopt_t kLikeHeads = std::nullopt;  // as an input's type
inline constexpr int64_t kBoxes = -2;                       // as a side: the number of boxes in all heads

class Plugin : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
 public:
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override;
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const char* getPluginName() const noexcept override { return identity_.name; }
  const char* getPluginVersion() const noexcept override { return identity_.version; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &collection_; }

  int32_t getNbOutputs() const noexcept override;
  int32_t getOutputDataTypes(DataType* types, int32_t count, const DataType*, int32_t) const noexcept override;
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t, DimsExprs* outputs,
                          int32_t output_count, IExprBuilder& builder) noexcept override;
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t input_count,
                                 int32_t output_count) noexcept override;
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t input_count, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override;
  int32_t onShapeChange(const PluginTensorDesc*, int32_t input_count, const PluginTensorDesc*,
                        int32_t) noexcept override;
  int32_t enqueue(const PluginTensorDesc* descriptions, const PluginTensorDesc*, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override;

 protected:
  // With `gradients`, one float32 output shaped like each head follows `outputs`.
  Plugin(Identity identity, Fields fields, std::vector<Port> inputs, std::vector<Port> outputs, bool gradients = false);
  Plugin(const Plugin& other);

  // `descriptions` and `inputs` start after the heads.
  virtual void run(const Heads& heads, const PluginTensorDesc* descriptions, const void* const* inputs,
                   void* const* outputs, void* workspace, Stream stream) const = 0;

  int head_count() const { return fields_.spec.kinds.size(); }

  const Identity identity_;
  const Fields fields_;

 private:
  int32_t check_inputs(int32_t count) const noexcept;
  DataType output_type(int index) const;

  const std::vector<Port> inputs_, outputs_;
  const bool gradients_;
  const std::vector<PluginField> listed_;
  const PluginFieldCollection collection_;
};

// `Op` is a Plugin with kIdentity and a constructor from Fields.
template <class Op>
class Cloneable : public Plugin {
 public:
  using Plugin::Plugin;
  IPluginV3* clone() noexcept override {
    return guarded<IPluginV3*>(identity_.name, nullptr, [&] { return new Op(static_cast<const Op&>(*this)); });
  }
};

template <class Op>
class Creator : public IPluginCreatorV3One {
 public:
  const char* getPluginName() const noexcept override { return Op::kIdentity.name; }
  const char* getPluginVersion() const noexcept override { return Op::kIdentity.version; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }

  IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase) noexcept override {
    return guarded<IPluginV3*>(Op::kIdentity.name, nullptr, [&] {
      require(fields, "no fields were given");
      return new Op(Fields::parse(*fields));
    });
  }

 private:
  const Fields empty_{};
  const std::vector<PluginField> names_ = empty_.list(Op::kIdentity.own_field);
  const PluginFieldCollection collection_{static_cast<int32_t>(names_.size()), names_.data()};
};

IPluginCreatorInterface* decode_creator();
IPluginCreatorInterface* nms_creator();
IPluginCreatorInterface* nms_version_1_creator();
IPluginCreatorInterface* gather_creator();
IPluginCreatorInterface* masks_creator();
IPluginCreatorInterface* region_loss_creator();
IPluginCreatorInterface* aligned_loss_creator();

}  // namespace yolort::plugins
