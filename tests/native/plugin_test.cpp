// Drives the plugins as TensorRT does, through the library's exports alone, and compares them with the CPU kernels.
// Built twice: on the emulator, and with YOLORT_ON_DEVICE against the real library, where `enqueue` gets device memory.
#include <NvInferRuntime.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "common/math.h"
#include "yolort/aligned_loss.h"
#include "yolort/gather.h"
#include "yolort/masks.h"
#include "yolort/nms.h"
#include "yolort/region_loss.h"

using namespace nvinfer1;
using namespace yolort;

extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count);

namespace {

int passed = 0, failed = 0;
#define CHECK(condition) ((condition) ? ++passed : (std::printf("line %d: %s\n", __LINE__, #condition), ++failed))

// Shapes as plain numbers.
struct Shapes : IExprBuilder, apiv::VExprBuilder {
  struct Number : IDimensionExpr, apiv::VDimensionExpr {
    int64_t value;
    explicit Number(int64_t value) : value(value) { IDimensionExpr::mImpl = this; }
    ~Number() noexcept override = default;
    bool isConstant() const override { return true; }
    int64_t getConstantValue() const override { return value; }
    bool isSizeTensor() const override { return false; }
  };
  std::deque<Number> numbers;

  Shapes() { IExprBuilder::mImpl = this; }
  const IDimensionExpr* constant(int64_t value) override { return &numbers.emplace_back(value); }
  const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& a, const IDimensionExpr& b) override {
    CHECK(op == DimensionOperation::kSUM || op == DimensionOperation::kPROD);
    const int64_t x = a.getConstantValue(), y = b.getConstantValue();
    return constant(op == DimensionOperation::kSUM ? x + y : x * y);
  }
  const IDimensionExpr* declareSizeTensor(int32_t, const IDimensionExpr&, const IDimensionExpr&) override {
    return nullptr;
  }
};

struct Tensor {
  DataType type;
  std::vector<int64_t> shape;
  std::vector<Box> storage;  // for its alignment

  Tensor(DataType type, std::vector<int64_t> shape) : type(type), shape(shape), storage(count() / 4 + 1) {}
  size_t count() const {
    size_t count = 1;
    for (int64_t side : shape) count *= side;
    return count;
  }
  template <class T = float>
  T* as() {
    return reinterpret_cast<T*>(storage.data());
  }
  DynamicPluginTensorDesc describe() const {
    Dims dims{static_cast<int32_t>(shape.size()), {}};
    std::copy(shape.begin(), shape.end(), dims.d);
    DynamicPluginTensorDesc description{};
    description.desc.dims = description.min = description.max = description.opt = dims;
    description.desc.type = type;
    description.desc.format = TensorFormat::kLINEAR;
    return description;
  }
};

// A tensor's memory where the kernels run.
struct OnDevice {
  Tensor& tensor;
  void* pointer = tensor.storage.data();
#ifdef YOLORT_ON_DEVICE
  const size_t bytes = tensor.storage.size() * sizeof(Box);
  explicit OnDevice(Tensor& tensor) : tensor(tensor) {
    CHECK(cudaMalloc(&pointer, bytes) == cudaSuccess);
    CHECK(cudaMemcpy(pointer, tensor.storage.data(), bytes, cudaMemcpyHostToDevice) == cudaSuccess);
  }
  ~OnDevice() {
    CHECK(cudaMemcpy(tensor.storage.data(), pointer, bytes, cudaMemcpyDeviceToHost) == cudaSuccess);
    cudaFree(pointer);
  }
#else
  explicit OnDevice(Tensor& tensor) : tensor(tensor) {}
#endif
};

using Owned = std::unique_ptr<IPluginV3>;

// `name` is the plugin's name, a space and its version.
IPluginCreatorV3One& creator(const std::string& name) {
  int32_t count;
  IPluginCreatorInterface* const* all = getCreators(count);
  for (int i = 0; i < count; ++i) {
    auto* one = static_cast<IPluginCreatorV3One*>(all[i]);
    if (std::string(one->getPluginName()) + " " + one->getPluginVersion() == name) return *one;
  }
  throw std::runtime_error("no creator " + name);
}

Owned create(const std::string& name, const std::vector<PluginField>& fields, TensorRTPhase phase) {
  const PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  return Owned(creator(name).createPlugin(name.c_str(), &collection, phase));
}

IPluginV3OneBuild& builds(IPluginV3& plugin) {
  return *static_cast<IPluginV3OneBuild*>(plugin.getCapabilityInterface(PluginCapabilityType::kBUILD));
}

IPluginV3OneRuntime& runs(IPluginV3& plugin) {
  return *static_cast<IPluginV3OneRuntime*>(plugin.getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

// Builds, clones, serialises, recreates and runs a plugin. Each stage's objects are gone before the next uses its own.
std::vector<Tensor> run(const std::string& name, const std::vector<PluginField>& fields, std::vector<Tensor> inputs,
                        int32_t expected_status = 0) {
  Owned plugin(create(name, fields, TensorRTPhase::kBUILD)->clone());
  IPluginV3OneBuild& build = builds(*plugin);
  const int input_count = inputs.size(), output_count = build.getNbOutputs();
  Shapes shapes;
  std::vector<DimsExprs> input_dims(input_count), output_dims(output_count);
  std::vector<DataType> input_types, output_types(output_count);
  std::vector<DynamicPluginTensorDesc> all;
  for (int i = 0; i < input_count; ++i) {
    input_dims[i].nbDims = 0;
    for (int64_t side : inputs[i].shape) input_dims[i].d[input_dims[i].nbDims++] = shapes.constant(side);
    input_types.push_back(inputs[i].type);
    all.push_back(inputs[i].describe());
  }
  CHECK(build.getOutputDataTypes(output_types.data(), output_count, input_types.data(), input_count) == 0);
  CHECK(build.getOutputShapes(input_dims.data(), input_count, nullptr, 0, output_dims.data(), output_count, shapes) ==
        0);
  std::vector<Tensor> outputs;
  for (int i = 0; i < output_count; ++i) {
    std::vector<int64_t> shape;
    for (int axis = 0; axis < output_dims[i].nbDims; ++axis)
      shape.push_back(output_dims[i].d[axis]->getConstantValue());
    all.push_back(outputs.emplace_back(output_types[i], shape).describe());
  }
  for (size_t position = 0; position < all.size(); ++position) {
    CHECK(build.supportsFormatCombination(position, all.data(), input_count, output_count));
    auto packed = all, quantised = all;
    packed[position].desc.format = TensorFormat::kCHW32;
    quantised[position].desc.type = DataType::kINT8;
    CHECK(!build.supportsFormatCombination(position, packed.data(), input_count, output_count));
    CHECK(!build.supportsFormatCombination(position, quantised.data(), input_count, output_count));
  }
  CHECK(build.configurePlugin(all.data(), input_count + 1, &all[input_count], output_count) != 0);
  CHECK(build.configurePlugin(all.data(), input_count, &all[input_count], output_count) == 0);
  const int64_t bytes = build.getWorkspaceSize(all.data(), input_count, &all[input_count], output_count);
  Tensor workspace(DataType::kINT32, {bytes / 4});

  std::deque<std::string> plan;
  std::vector<PluginField> stored;
  const PluginFieldCollection& serialised = *runs(*plugin).getFieldsToSerialize();
  CHECK(serialised.nbFields == creator(name).getFieldNames()->nbFields);
  for (int i = 0; i < serialised.nbFields; ++i) {
    const PluginField& field = serialised.fields[i];
    const char* label = plan.emplace_back(field.name).c_str();
    const char* data = plan.emplace_back(static_cast<const char*>(field.data), 4 * field.length).data();
    stored.emplace_back(label, data, field.type, field.length);
  }
  plugin.reset();
  plugin.reset(runs(*create(name, stored, TensorRTPhase::kRUNTIME)).attachToContext(nullptr));
  plan.clear();

  std::vector<PluginTensorDesc> now;
  for (const DynamicPluginTensorDesc& description : all) now.push_back(description.desc);
  std::deque<OnDevice> memory;
  std::vector<void*> pointers;
  for (auto* tensors : {&inputs, &outputs}) {
    for (Tensor& tensor : *tensors) pointers.push_back(memory.emplace_back(tensor).pointer);
  }
  CHECK(runs(*plugin).enqueue(now.data(), &now[input_count], pointers.data(), &pointers[input_count],
                              memory.emplace_back(workspace).pointer, nullptr) == expected_status);
  memory.clear();
  // Last, to show that the stored fields alone are enough to run.
  CHECK(runs(*plugin).onShapeChange(now.data(), input_count, &now[input_count], output_count) == 0);
  return outputs;
}

bool close(Tensor& a, Tensor& b) {
  bool same = a.shape == b.shape && a.type == b.type;
  for (size_t i = 0; same && i < a.count(); ++i) {
    same = a.type == DataType::kINT32 ? a.as<int32_t>()[i] == b.as<int32_t>()[i]
                                      : std::fabs(a.as()[i] - b.as()[i]) <= 1e-4f * (1 + std::fabs(b.as()[i]));
  }
  return same;
}

std::vector<Tensor> joined(std::vector<Tensor> heads, const std::vector<Tensor>& rest,
                           const std::vector<Tensor>& tree) {
  heads.insert(heads.end(), rest.begin(), rest.end());
  heads.insert(heads.end(), tree.begin(), tree.end());
  return heads;
}

void check_all(int64_t batch, DataType type, bool with_tree) {
  const int32_t kind = static_cast<int32_t>(with_tree ? HeadKind::kRegion : HeadKind::kYolo), max_det = 50;
  const int32_t has_tree = with_tree;
  const float unit = with_tree ? 0.05f : 1;
  const HeadSpec spec{
      4,     96, 64, {kind, kind}, {2, 1}, {1, 1}, {40 * unit, 30 * unit, 20 * unit, 50 * unit, 9 * unit, 12 * unit},
      {1, 1}};
  const LossParams params{1, 1, 1, 1, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0.7f, 0, 1, 1, 0, 1};
  const auto ints = PluginFieldType::kINT32, floats = PluginFieldType::kFLOAT32;
  std::vector<PluginField> fields{{"classes", &spec.classes, ints, 1},
                                  {"width", &spec.width, ints, 1},
                                  {"height", &spec.height, ints, 1},
                                  {"kinds", spec.kinds.data(), ints, 2},
                                  {"anchor_counts", spec.anchor_counts.data(), ints, 2},
                                  {"anchors", spec.anchors.data(), floats, 6},
                                  {"scales", spec.scales.data(), floats, 2},
                                  {"has_tree", &has_tree, ints, 1},
                                  {"max_det", &max_det, ints, 1},
                                  {"params", &params, floats, kWords<LossParams>},
                                  {"bins", spec.bins.data(), ints, 2}};

  std::mt19937 random(batch);
  std::normal_distribution<float> normal;
  std::vector<Tensor> heads{{type, {batch, 18, 2, 3}}, {type, {batch, 9, 4, 6}}}, tree;
  std::vector<HeadTensors> views;
  for (Tensor& head : heads) {
    for (size_t i = 0; i < head.count(); ++i) {
      type == DataType::kHALF ? store(head.as<Half>()[i], normal(random)) : store(head.as()[i], normal(random));
    }
    const int32_t channels = head.shape[1], rows = head.shape[2], columns = head.shape[3];
    views.push_back({{head.as(), channels * rows * columns, rows * columns, 1, channels, rows, columns}});
  }
  const TreeNode nodes[] = {{-1, 0, 2, 2}, {-1, 0, 2, -1}, {0, 2, 4, -1}, {0, 2, 4, -1}};
  if (with_tree)
    std::memcpy(tree.emplace_back(DataType::kINT32, std::vector<int64_t>{4, 4}).as(), nodes, sizeof(nodes));
  const Heads bound = bind_heads(spec, views, type == DataType::kHALF ? DType::kFloat16 : DType::kFloat32, batch,
                                 with_tree ? nodes : nullptr);
  const auto f32 = DataType::kFLOAT, i32 = DataType::kINT32;
  Tensor settings(f32, {batch, 8}), class_conf(f32, {batch, 4}), geometry(f32, {batch, 6}), truths(f32, {batch, 1, 6});
  for (int b = 0; b < batch; ++b) {
    settings.as<Settings>()[b] = {0.1f + 0.1f * b, 0.45f, 1e9f, 1, 0, 0, 0.5f, 0};
    geometry.as<Geometry>()[b] = {2, 2, 0, 4, 192, 112};
    truths.as<Truth>()[b] = {3, 0.3f, 0.6f, 0.4f, 0.5f, 1};
  }

  Tensor best(f32, {batch, 36}), records(i32, {batch, 36, 12});
  std::vector<Tensor> wanted{{f32, {batch, max_det, 4}},
                             {f32, {batch, max_det}},
                             {i32, {batch, max_det}},
                             {i32, {batch, 1}},
                             {i32, {batch, max_det}}};
  const Thresholds thresholds{settings.as<Settings>(), class_conf.as()};
  cpu::decode(bound, thresholds, {best.as(), records.as<Record>()});
  cpu::nms(bound, thresholds, {best.as(), records.as<Record>()}, geometry.as<Geometry>(),
           {wanted[0].as<Box>(), wanted[1].as(), wanted[2].as<int32_t>(), wanted[3].as<int32_t>(),
            wanted[4].as<int32_t>(), max_det});
  CHECK(*wanted[3].as<int32_t>() > 5);
  auto decoded = run("YolortDecode 1", fields, joined(heads, {settings, class_conf}, tree));
  CHECK(close(decoded[0], best) && decoded[1].shape == records.shape);
  auto nms_inputs = joined(heads, {settings, class_conf, decoded[0], decoded[1], geometry}, tree);
  auto found = run("YolortNms 2", fields, nms_inputs);
  for (int i = 0; i < 5; ++i) CHECK(close(found[i], wanted[i]));
  // As a stored engine has it: version 1, with no "bins".
  found = run("YolortNms 1", {fields.begin(), fields.end() - 1}, nms_inputs);
  CHECK(found.size() == 4);
  for (int i = 0; i < 4; ++i) CHECK(close(found[i], wanted[i]));

  wanted = {{f32, {batch, 3}}, {i32, {batch, 3}}, {f32, heads[0].shape}, {f32, heads[1].shape}};
  std::vector<char> workspace(region_loss_workspace(batch, bound.boxes, 1));
  LossProblem problem{params,
                      truths.as<Truth>(),
                      1,
                      wanted[0].as<LossTerms>(),
                      wanted[1].as<TruthCounts>(),
                      {views[0][0], views[1][0]},
                      nullptr,
                      workspace.data()};
  for (int h = 0; h < 2; ++h) problem.gradient[h].data = wanted[2 + h].as();
  cpu::region_loss(bound, problem, 1);
  found = run("YolortRegionLoss 1", fields, joined(heads, {truths}, tree));
  CHECK(wanted[0].as()[0] > 0);
  for (int i = 0; i < 4; ++i) CHECK(close(found[i], wanted[i]));

  if (!with_tree) {
    const AlignedLossParams gains{7.5f, 0.5f, 1.5f, 10, 0};
    std::vector<Box> aligned_workspace(aligned_loss_workspace(batch, bound.boxes, 1) / sizeof(Box) + 1);
    cpu::aligned_loss(bound,
                      {gains,
                       problem.truths,
                       1,
                       problem.terms,
                       problem.counts,
                       {problem.gradient[0], problem.gradient[1]},
                       nullptr,
                       aligned_workspace.data()},
                      1);
    auto aligned_fields = fields;
    aligned_fields[9] = {"params", &gains, floats, kWords<AlignedLossParams>};
    found = run("YolortAlignedLoss 1", aligned_fields, joined(heads, {truths}, tree));
    CHECK(wanted[0].as()[0] > 0);
    for (int i = 0; i < 4; ++i) CHECK(close(found[i], wanted[i]));
  }

  // trtexec fills every input with random numbers.
  for (Tensor& input : nms_inputs) std::generate_n(input.as<uint32_t>(), input.storage.size() * 4, std::ref(random));
  const int32_t count = *run("YolortNms 2", fields, nms_inputs)[3].as<int32_t>();
  CHECK(count >= 0 && count <= max_det);

  // Mistakes come back as a status or a null, never as an exception.
  run("YolortDecode 1", fields, joined({heads[1], heads[0]}, {settings, class_conf}, tree), -1);
  run("YolortDecode 1", fields, joined(heads, {settings, geometry}, tree), -1);
  CHECK(!creator("YolortNms 2").createPlugin("", nullptr, TensorRTPhase::kBUILD));
  CHECK(!create("YolortNms 2", {fields.begin(), fields.begin() + 8}, TensorRTPhase::kBUILD));
  fields[5].length = 5;
  CHECK(!create("YolortDecode 1", fields, TensorRTPhase::kBUILD));
}

// A stored engine of YOLOv8 does not state its 16 bins.
void check_bins_that_are_not_stated() {
  const int32_t one = 1, side = 32, kind = static_cast<int32_t>(HeadKind::kDistances);
  const float ones[] = {1, 1};
  const auto ints = PluginFieldType::kINT32, floats = PluginFieldType::kFLOAT32;
  const std::vector<PluginField> fields{{"classes", &one, ints, 1},       {"width", &side, ints, 1},
                                        {"height", &side, ints, 1},       {"kinds", &kind, ints, 1},
                                        {"anchor_counts", &one, ints, 1}, {"anchors", ones, floats, 2},
                                        {"scales", ones, floats, 1}};
  const auto f32 = DataType::kFLOAT;
  auto decoded = run("YolortDecode 1", fields, {{f32, {1, 65, 1, 1}}, {f32, {1, 8}}, {f32, {1, 1}}});
  CHECK(decoded[1].as<Record>()->box.right == (0.5f + 7.5f) * side);  // equal logits: the mean of 0 to 15
}

// One cell of a segmentation model, whose only prototype is positive in its left half.
void check_gather_and_masks() {
  const int32_t one = 1, side = 32, max_det = 2, kind = static_cast<int32_t>(HeadKind::kDistances);
  const float ones[] = {1, 1}, extra[] = {static_cast<float>(ExtraKind::kMask), 1, 0, 1, 0};
  const auto ints = PluginFieldType::kINT32, floats = PluginFieldType::kFLOAT32;
  const std::vector<PluginField> fields{{"classes", &one, ints, 1},         {"width", &side, ints, 1},
                                        {"height", &side, ints, 1},         {"kinds", &kind, ints, 1},
                                        {"anchor_counts", &one, ints, 1},   {"anchors", ones, floats, 2},
                                        {"scales", ones, floats, 1},        {"bins", &one, ints, 1},
                                        {"extra_branch", extra, floats, 5}, {"max_det", &max_det, ints, 1}};
  const auto f32 = DataType::kFLOAT, i32 = DataType::kINT32;
  Tensor head(f32, {1, 6, 1, 1}), prototypes(f32, {1, 1, 8, 8}), geometry(f32, {1, 6});
  const float entries[] = {0.25f, 0.25f, 0.25f, 0.25f, 3, 2};
  std::copy_n(entries, 6, head.as());
  for (int i = 0; i < 64; ++i) prototypes.as()[i] = i % 8 < 4 ? 1 : -1;
  *geometry.as<Geometry>() = {1, 1, 0, 0, 32, 32};
  Tensor settings(f32, {1, 8}), class_conf(f32, {1, 1});
  *settings.as<Settings>() = {0.5f, 0.45f, 1e9f, 1, 0, 0, 0.5f, 0};
  auto decoded = run("YolortDecode 1", fields, {head, settings, class_conf});
  auto kept = run("YolortNms 2", fields, {head, settings, class_conf, decoded[0], decoded[1], geometry});
  auto gathered = run("YolortGather 1", fields, {head, kept[4], geometry});
  CHECK(gathered[0].count() == 2 && gathered[0].as()[0] == 2 && gathered[0].as()[1] == 0);
  auto masks = run("YolortMasks 1", fields, {head, prototypes, gathered[0], kept[0], kept[3], geometry});
  CHECK(masks[1].type == i32 && masks[1].as<int32_t>()[1] == 32);  // 16 lines of 16 pixels
  for (int i = 0; i < 32; ++i) CHECK(masks[0].as<uint8_t>()[i] == (i % 2 ? 0 : 255));
}

}  // namespace

int main() {
  check_gather_and_masks();
  check_bins_that_are_not_stated();
  check_all(1, DataType::kFLOAT, false);
  check_all(3, DataType::kHALF, false);
  check_all(2, DataType::kFLOAT, true);
  std::printf("%d checks held, %d did not\n", passed, failed);
  return failed > 0;
}
