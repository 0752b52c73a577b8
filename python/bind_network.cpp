// yolort._C.Network, MemoryPlan and Runner. yolort/backends/cpu_kernels makes their arguments.
#include <unistd.h>

#include <cmath>
#include <mutex>

#include "arguments.h"
#include "yolort/network.h"

namespace yolort::python {
namespace {

using namespace network;

// From yolort.backends.views.View.
ChannelRange range_from(py::handle view) {
  return {field<int>(view, "buffer"), field<int>(view, "first"), field<int>(view, "channels")};
}

// The array must outlive the span. It need not be aligned, since it may lie in a plan's bytes.
Span span_from(py::handle operation, const char* name) {
  const py::object values = operation.attr(name);
  require(py::isinstance<py::array_t<float, py::array::c_style>>(values), "weights must be contiguous float32");
  const auto array = py::reinterpret_borrow<py::array>(values);
  return {static_cast<const char*>(array.data()), array.size()};
}

Filter filter_from(py::handle convolution) {
  return {window_from(convolution.attr("window")), span_from(convolution, "weights"), span_from(convolution, "bias"),
          activation_from(convolution.attr("activation"))};
}

// From yolort.backends.cpu_kernels.fusion.FusedConvolution.
void read_convolution(py::handle fused, Operation& operation) {
  if (const py::object depthwise = fused.attr("depthwise"); !depthwise.is_none()) {
    operation.depthwise = filter_from(depthwise);
  }
  if (const py::object dense = fused.attr("dense"); !dense.is_none()) {
    operation.filter = filter_from(dense);
    operation.after = activation_from(dense.attr("after"));
  }
  operation.gate = field<int>(fused, "gate");
  operation.reach = field<int>(fused, "reach");
  operation.in_regions = field<bool>(fused, "in_regions");
  operation.pool = field<bool>(fused, "pool");
  std::copy_n(field<std::array<float, 3>>(fused, "gain").begin(), 3, operation.gain);
  std::copy_n(field<std::array<float, 3>>(fused, "shift").begin(), 3, operation.shift);
}

// From yolort.backends.views.Step, whose operation is of one of these classes.
Operation operation_from(py::handle step) {
  Operation operation;
  for (py::handle view : step.attr("inputs")) operation.inputs.push_back(range_from(view));
  operation.output = range_from(step.attr("output"));
  const py::object source = step.attr("operation");
  const auto name = field<std::string>(py::type::of(source), "__name__");
  if (name == "FusedConvolution") {
    read_convolution(source, operation);
  } else if (name == "Pool") {
    operation.kind = field<bool>(source, "average") ? Kind::kAveragePool : Kind::kMaxPool;
    operation.window = window_from(source.attr("window"));
    operation.counts_padding = field<bool>(source, "counts_padding");
  } else if (name == "GlobalPool") {
    operation.kind = field<bool>(source, "average") ? Kind::kGlobalAveragePool : Kind::kGlobalMaxPool;
  } else if (name == "Upsample") {
    operation.kind = Kind::kUpsample;
    operation.window.stride = field<int>(source, "factor");
  } else if (name == "Add") {
    operation.kind = Kind::kAdd;
    operation.after = activation_from(source.attr("activation"));
  } else if (name == "Multiply") {
    operation.kind = Kind::kMultiply;
  } else if (name == "Scale") {
    operation.kind = Kind::kScale;
    operation.filter = {
        {}, span_from(source, "weights"), span_from(source, "bias"), activation_from(source.attr("activation"))};
  } else if (name == "Copy") {
    operation.kind = Kind::kCopy;
  } else if (name == "Select") {
    operation.kind = Kind::kSelect;
    operation.indices = field<std::vector<int32_t>>(source, "channels");
  } else if (name == "Reorg") {
    constexpr const char* kOrders[] = {"space_to_depth", "depth_to_space", "darknet"};
    constexpr Kind kKinds[] = {Kind::kSpaceToDepth, Kind::kDepthToSpace, Kind::kDarknetReorg};
    operation.kind = kKinds[index_of(field<std::string>(source, "order"), kOrders, "reorg")];
    operation.window.stride = field<int>(source, "factor");
  } else {
    require(name == "Attention", "an operation is of no known kind");
    operation.kind = Kind::kAttention;
    operation.heads = field<int>(source, "heads");
    operation.areas = field<int>(source, "areas");
    operation.scale = field<float>(source, "scale");
  }
  return operation;
}

using Pairs = std::vector<std::pair<int, int>>;

std::vector<Grid> grids_from(const Pairs& pairs) {
  std::vector<Grid> grids;
  for (const auto& [rows, columns] : pairs) grids.push_back({rows, columns});
  return grids;
}

std::shared_ptr<Network> make_network(const py::list& steps, const std::vector<std::pair<std::string, int>>& described,
                                      const Pairs& usual_grids, const std::string& instruction_set, bool sixteen_bit,
                                      int threads) {
  constexpr const char* kStorages[] = {"arena", "image", "output"};
  std::vector<Operation> operations;
  for (py::handle step : steps) operations.push_back(operation_from(step));
  std::vector<Buffer> buffers;
  for (const auto& [storage, channels] : described) {
    buffers.push_back({static_cast<Storage>(index_of(storage, kStorages, "storage")), channels});
  }
  py::gil_scoped_release unlocked;
  return std::make_shared<Network>(std::move(operations), std::move(buffers), grids_from(usual_grids), instruction_set,
                                   sixteen_bit, threads);
}

// A runner for any thread of any process.
class SharedRunner {
 public:
  SharedRunner(const MemoryPlan& plan, int threads) : threads_(threads) { own_state().runner.reserve(plan); }

  ~SharedRunner() { forget_if_forked(); }

  // Returns each operation's seconds, if `timed`.
  std::vector<double> run(const MemoryPlan& plan, py::object image, const std::vector<py::object>& arrays,
                          float threshold, py::object regions, py::object arena, bool timed) {
    const std::vector<int64_t>& sizes = plan.output_sizes();
    require(arrays.size() == sizes.size(), "there must be one array for each output");
    const float* pixels = Tensor(image, "image", false).as<float>("float32", {plan.image_size()});
    std::vector<float*> outputs;
    for (size_t i = 0; i < arrays.size(); ++i) {
      outputs.push_back(Tensor(arrays[i], "each output", false, Access::kWrite).as<float>("float32", {sizes[i]}));
    }
    void* memory = nullptr;
    if (!arena.is_none()) {
      memory = Tensor(arena, "arena", false, Access::kWrite).as<int32_t>("uint8", {plan.arena_bytes()});
    }
    std::vector<double> seconds(timed ? plan.layer_count() : 0);
    Sparsity sparsity{threshold, {}};
    if (!regions.is_none()) sparsity.regions = [&] { return boxes_from(regions); };
    State& state = own_state();
    py::gil_scoped_release unlocked;
    const std::lock_guard lock(state.mutex);
    state.runner.run(plan, pixels, outputs.data(), sparsity, memory, timed ? seconds.data() : nullptr);
    return seconds;
  }

  // As Cpu.preprocess, on the runner's threads, which will read what they write.
  void preprocess(const std::vector<FrameTuple>& frames, py::object fields, py::object output, py::object geometry) {
    const HostPreprocess job(frames, fields, output, geometry);
    State& state = own_state();
    py::gil_scoped_release unlocked;
    const std::lock_guard lock(state.mutex);
    state.runner.share_out([&](int part, int parts) { cpu::preprocess(job.table.data(), job.input, part, parts); });
  }

 private:
  struct State {
    Runner runner;
    std::mutex mutex;
    pid_t process;
  };

  static std::vector<Box> boxes_from(const py::object& function) {
    py::gil_scoped_acquire locked;
    std::vector<Box> boxes;
    for (const auto& [left, top, right, bottom] : function().cast<std::vector<std::array<float, 4>>>()) {
      boxes.push_back({left, top, right, bottom});
    }
    return boxes;
  }

  State& own_state() {
    forget_if_forked();
    if (!state_) state_.reset(new State{Runner(threads_), {}, getpid()});
    return *state_;
  }

  // A fork has none of the threads, so the state can be neither used nor destroyed there.
  void forget_if_forked() {
    if (state_ && state_->process != getpid()) static_cast<void>(state_.release());
  }

  int threads_;
  std::unique_ptr<State> state_;
};

}  // namespace

void bind_network(py::module_& module) {
  module.def("instruction_sets", &instruction_sets);
  module.attr("CHANNEL_BLOCK") = kChannelBlock;
  py::class_<Network, std::shared_ptr<Network>>(module, "Network", py::module_local())
      .def(py::init(&make_network))
      .def_property_readonly("element_bytes", &Network::element_bytes)
      .def_property_readonly("methods", &Network::methods);
  py::class_<MemoryPlan>(module, "MemoryPlan", py::module_local())
      .def(py::init([](std::shared_ptr<Network> network, const Pairs& grids) {
        require(network != nullptr, "a memory plan needs a network");
        return std::make_unique<MemoryPlan>(std::move(network), grids_from(grids));
      }))
      .def_property_readonly("arena_bytes", &MemoryPlan::arena_bytes);
  py::class_<SharedRunner>(module, "Runner", py::module_local())
      .def(py::init<const MemoryPlan&, int>())
      .def("preprocess", &SharedRunner::preprocess)
      .def("run", &SharedRunner::run, py::arg("plan"), py::arg("image"), py::arg("outputs"),
           py::arg("threshold") = -INFINITY, py::arg("regions") = py::none(), py::arg("arena") = py::none(),
           py::arg("timed") = false);
}

}  // namespace yolort::python
