#include "plugins/plugin.h"

#include <cstring>
#include <string_view>

namespace yolort::plugins {
namespace {

// Engines from plan formats 1 and 2 have no field "bins". Their heads' channels tell it.
constexpr int32_t kBinsNotStated = 0;

template <class T>
constexpr PluginFieldType kFieldType = std::is_same_v<T, float> ? PluginFieldType::kFLOAT32 : PluginFieldType::kINT32;

// Empty where the field is absent.
template <class T>
std::vector<T> read(const PluginFieldCollection& collection, std::string_view name) {
  for (int i = 0; i < collection.nbFields; ++i) {
    const PluginField& field = collection.fields[i];
    if (!field.name || field.name != name) continue;
    if (field.type != kFieldType<T> || field.length <= 0 || field.length > 1024 || !field.data) {
      throw std::invalid_argument("the field " + std::string(name) + " has the wrong type or length");
    }
    std::vector<T> values(field.length);
    std::memcpy(values.data(), field.data, values.size() * sizeof(T));  // a plan's bytes need not be aligned
    return values;
  }
  return {};
}

int32_t read_one(const PluginFieldCollection& collection, std::string_view name) {
  const std::vector<int32_t> values = read<int32_t>(collection, name);
  return values.size() == 1 ? values[0] : 0;
}

template <class T>
PluginField field(const char* name, const std::vector<T>& values) {
  return {name, values.data(), kFieldType<T>, static_cast<int32_t>(values.size())};
}

PluginField field(const char* name, const int32_t& value) { return {name, &value, PluginFieldType::kINT32, 1}; }

bool has_shape(const Dims& dims, int64_t batch, const std::vector<int64_t>& rest, int64_t boxes) {
  bool fits = dims.nbDims == 1 + static_cast<int>(rest.size()) && dims.d[0] == batch;
  for (size_t i = 0; fits && i < rest.size(); ++i) {
    fits = rest[i] == -1 || dims.d[1 + i] == (rest[i] == kBoxes ? boxes : rest[i]);
  }
  return fits;
}

}  // namespace

HeadTensor linear_head(const void* data, const Dims& dims) {
  const int32_t channels = dims.d[1], rows = dims.d[2], columns = dims.d[3];
  const int64_t cells = int64_t{rows} * columns;
  return {const_cast<void*>(data), channels * cells, cells, 1, channels, rows, columns};
}

Fields Fields::parse(const PluginFieldCollection& from) {
  Fields fields{{read_one(from, "classes"), read_one(from, "width"), read_one(from, "height"),
                 read<int32_t>(from, "kinds"), read<int32_t>(from, "anchor_counts"), read<int32_t>(from, "bins"),
                 read<float>(from, "anchors"), read<float>(from, "scales"), read<float>(from, "extra_branch")},
                read_one(from, "has_tree") != 0,
                read_one(from, "max_det"),
                read<float>(from, "params")};
  if (fields.spec.bins.empty()) fields.spec.bins.assign(fields.spec.kinds.size(), kBinsNotStated);
  if (fields.spec.extra_branch.empty()) fields.spec.extra_branch.assign(5, 0);  // a field cannot be stored empty
  fields.spec.validate();
  return fields;
}

std::vector<PluginField> Fields::list(const char* own_field) const {
  std::vector<PluginField> fields{field("classes", spec.classes),
                                  field("width", spec.width),
                                  field("height", spec.height),
                                  field("kinds", spec.kinds),
                                  field("anchor_counts", spec.anchor_counts),
                                  field("bins", spec.bins),
                                  field("anchors", spec.anchors),
                                  field("scales", spec.scales),
                                  field("extra_branch", spec.extra_branch),
                                  field("has_tree", has_tree)};
  for (const PluginField& optional : {field("max_det", max_det), field("params", params)}) {
    if (std::string_view(optional.name) == own_field) fields.push_back(optional);
  }
  return fields;
}

Plugin::Plugin(Identity identity, Fields fields, std::vector<Port> inputs, std::vector<Port> outputs, bool gradients)
    : identity_(identity),
      fields_(std::move(fields)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      gradients_(gradients),
      listed_(fields_.list(identity.own_field)),
      collection_{static_cast<int32_t>(listed_.size()), listed_.data()} {}

Plugin::Plugin(const Plugin& other)
    : Plugin(other.identity_, other.fields_, other.inputs_, other.outputs_, other.gradients_) {}

IPluginCapability* Plugin::getCapabilityInterface(PluginCapabilityType type) noexcept {
  if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
  if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
  return static_cast<IPluginV3OneCore*>(this);
}

int32_t Plugin::getNbOutputs() const noexcept { return outputs_.size() + (gradients_ ? head_count() : 0); }

DataType Plugin::output_type(int index) const {
  return index < static_cast<int>(outputs_.size()) ? *outputs_[index].type : DataType::kFLOAT;
}

int32_t Plugin::getOutputDataTypes(DataType* types, int32_t count, const DataType*, int32_t) const noexcept {
  if (count != getNbOutputs()) return -1;
  for (int i = 0; i < count; ++i) types[i] = output_type(i);
  return 0;
}

int32_t Plugin::getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                                DimsExprs* outputs, int32_t output_count, IExprBuilder& builder) noexcept {
  if (check_inputs(input_count) != 0 || output_count != getNbOutputs()) return -1;
  return guarded(identity_.name, -1, [&] {
    const IDimensionExpr* boxes = builder.constant(0);
    for (int h = 0; h < head_count(); ++h) {
      require(inputs[h].nbDims == 4, "each head must be [batch, channels, rows, columns]");
      const auto* cells = builder.operation(DimensionOperation::kPROD, *inputs[h].d[2], *inputs[h].d[3]);
      const auto* anchors = builder.constant(fields_.spec.anchor_counts[h]);
      boxes = builder.operation(DimensionOperation::kSUM, *boxes,
                                *builder.operation(DimensionOperation::kPROD, *cells, *anchors));
      if (gradients_) outputs[outputs_.size() + h] = inputs[h];
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      DimsExprs& dims = outputs[i];
      dims.nbDims = 1;
      dims.d[0] = inputs[0].d[0];
      for (int64_t side : outputs_[i].shape) dims.d[dims.nbDims++] = side == kBoxes ? boxes : builder.constant(side);
    }
    return 0;
  });
}

bool Plugin::supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t input_count,
                                       int32_t) noexcept {
  const PluginTensorDesc& tensor = tensors[position].desc;
  if (tensor.format != TensorFormat::kLINEAR) return false;
  if (position == 0) return tensor.type == DataType::kFLOAT || tensor.type == DataType::kHALF;
  if (position < head_count()) return tensor.type == tensors[0].desc.type;
  if (position >= input_count) return tensor.type == output_type(position - input_count);
  const size_t port = position - head_count();
  return tensor.type == (port < inputs_.size() ? inputs_[port].type.value_or(tensors[0].desc.type) : DataType::kINT32);
}

int32_t Plugin::check_inputs(int32_t count) const noexcept {
  return guarded(identity_.name, -1, [&] {
    const int wanted = head_count() + inputs_.size() + fields_.has_tree;
    require(count == wanted, "the number of inputs does not fit the heads and has_tree");
    return 0;
  });
}

int32_t Plugin::configurePlugin(const DynamicPluginTensorDesc*, int32_t input_count, const DynamicPluginTensorDesc*,
                                int32_t) noexcept {
  return check_inputs(input_count);
}

int32_t Plugin::onShapeChange(const PluginTensorDesc*, int32_t input_count, const PluginTensorDesc*, int32_t) noexcept {
  return check_inputs(input_count);
}

int32_t Plugin::enqueue(const PluginTensorDesc* descriptions, const PluginTensorDesc*, const void* const* inputs,
                        void* const* outputs, void* workspace, cudaStream_t stream) noexcept {
  return guarded(identity_.name, -1, [&] {
    const int64_t batch = descriptions[0].dims.d[0];
    HeadSpec spec = fields_.spec;
    std::vector<HeadTensors> tensors;
    for (int h = 0; h < head_count(); ++h) {
      const Dims& dims = descriptions[h].dims;
      require(has_shape(dims, batch, {-1, -1, -1}, 0), "the heads must have 4 dimensions and one batch size");
      tensors.push_back({linear_head(inputs[h], dims)});
      if (spec.bins[h] == kBinsNotStated)
        spec.bins[h] = (dims.d[1] / spec.anchor_counts[h] - spec.classes - spec.extra().channels) / 4;
    }
    const int last = head_count() + inputs_.size();
    require(!fields_.has_tree || has_shape(descriptions[last].dims, fields_.spec.classes, {kWords<TreeNode>}, 0),
            "the tree must be [classes, 4]");
    const DType dtype = descriptions[0].type == DataType::kHALF ? DType::kFloat16 : DType::kFloat32;
    const auto* tree = fields_.has_tree ? static_cast<const TreeNode*>(inputs[last]) : nullptr;
    const Heads heads = bind_heads(spec, tensors, dtype, batch, tree);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (has_shape(descriptions[head_count() + i].dims, batch, inputs_[i].shape, heads.boxes)) continue;
      throw std::invalid_argument("input " + std::to_string(head_count() + i) + " has the wrong shape");
    }
    run(heads, descriptions + head_count(), inputs + head_count(), outputs, workspace, stream);
    return 0;
  });
}

}  // namespace yolort::plugins
