// yolort._C.Network and Runner. yolort/backends/native/schedule.py writes the operations.
#include <unistd.h>

#include <mutex>

#include "tensor.h"
#include "yolort/network.h"

namespace yolort::python {
namespace {

using namespace network;

// `fields[name]`, or `absent` where that is missing or None.
template <class T>
T item(py::handle fields, const char* name, T absent = {}) {
  return fields.contains(name) && !fields[name].is_none() ? fields[name].cast<T>() : absent;
}

class OperationReader {
 public:
  explicit OperationReader(std::string_view weights) : weights_(weights) {}

  Operation read(py::handle fields) const {
    static const std::pair<const char*, Kind> kKinds[] = {
        {"convolution", Kind::kConvolution},    {"max_pool", Kind::kMaxPool},
        {"upsample", Kind::kUpsample},          {"add", Kind::kAdd},
        {"copy_channels", Kind::kCopyChannels}, {"gather", Kind::kGather}};
    const auto name = item<std::string>(fields, "kind");
    const auto* kind = std::find_if(std::begin(kKinds), std::end(kKinds), [&](auto& one) { return name == one.first; });
    require(kind != std::end(kKinds), "an operation is of no known kind");
    Operation operation;
    operation.kind = kind->second;
    operation.input = view(fields["input"]);
    operation.output = view(fields["output"]);
    if (fields.contains("residual")) operation.residual = view(fields["residual"]);
    if (fields.contains("depthwise")) operation.depthwise = filter(fields["depthwise"]);
    if (fields.contains("filter")) operation.filter = filter(fields["filter"]);
    if (fields.contains("window")) operation.window = window(fields["window"]);
    operation.after = step(fields, "after");
    operation.pool = item<bool>(fields, "pool");
    operation.zeros = item<int>(fields, "zeros");
    operation.indices = item<std::vector<int32_t>>(fields, "indices");
    using Three = std::array<float, 3>;
    std::copy_n(item<Three>(fields, "gain", {1, 1, 1}).begin(), 3, operation.gain);
    std::copy_n(item<Three>(fields, "shift").begin(), 3, operation.shift);
    return operation;
  }

 private:
  static View view(py::handle fields) {
    return {item<int>(fields, "buffer"),  item<int64_t>(fields, "offset"), item<int>(fields, "rows"),
            item<int>(fields, "columns"), item<int>(fields, "channels"),   item<int>(fields, "pitch")};
  }

  static Window window(py::handle fields) {
    return {item(fields, "rows", 1),     item(fields, "columns", 1), item(fields, "stride", 1),
            item(fields, "dilation", 1), item(fields, "top", 0),     item(fields, "left", 0)};
  }

  static Step step(py::handle fields, const char* name) {
    const auto [activation, slope] = item<std::pair<int32_t, float>>(fields, name);
    return {static_cast<Activation>(activation), slope};
  }

  // From the first byte and the number of floats.
  Floats floats(py::handle fields, const char* name) const {
    const auto [start, count] = item<std::pair<int64_t, int64_t>>(fields, name);
    const int64_t size = weights_.size();
    require(start >= 0 && start <= size && count >= 0 && count <= (size - start) / 4, "weights lie outside the plan");
    return {weights_.data() + start, count};
  }

  Filter filter(py::handle fields) const {
    return {window(fields["window"]), floats(fields, "weights"), floats(fields, "bias"), step(fields, "step")};
  }

  std::string_view weights_;
};

std::shared_ptr<Network> make_network(const py::list& operations, const py::bytes& weights, int64_t arena,
                                      int64_t image, std::vector<int64_t> heads, const std::string& instruction_set,
                                      bool sixteen_bit, int threads) {
  const OperationReader reader(weights);
  std::vector<Operation> list;
  for (py::handle fields : operations) list.push_back(reader.read(fields));
  py::gil_scoped_release unlocked;
  return std::make_shared<Network>(list, Buffers{arena, image, std::move(heads)}, instruction_set, sixteen_bit,
                                   threads);
}

// A runner for any thread of any process.
class SharedRunner {
 public:
  SharedRunner(std::shared_ptr<const Network> network, int threads) : network_(std::move(network)), threads_(threads) {
    start();
  }

  ~SharedRunner() { forget_if_forked(); }

  // Each operation's seconds, if `timed`.
  std::vector<double> run(py::object image, const std::vector<py::object>& heads, py::object arena, bool timed) {
    const Buffers& buffers = network_->buffers();
    require(heads.size() == buffers.heads.size(), "there must be one array for each head");
    const float* pixels = Tensor(image, "image", false).as<float>("float32", {buffers.image});
    std::vector<float*> outputs;
    for (size_t h = 0; h < heads.size(); ++h) {
      outputs.push_back(Tensor(heads[h], "each head", false, Access::kWrite).as<float>("float32", {buffers.heads[h]}));
    }
    const int64_t arena_bytes = buffers.arena * network_->element_bytes();
    void* memory =
        arena.is_none() ? nullptr : Tensor(arena, "arena", false, Access::kWrite).as<int32_t>("uint8", {arena_bytes});
    std::vector<double> seconds(timed ? network_->methods().size() : 0);
    forget_if_forked();
    if (!state_) start();
    State& state = *state_;
    py::gil_scoped_release unlocked;
    const std::lock_guard lock(state.mutex);
    state.runner.run(pixels, outputs.data(), memory, timed ? seconds.data() : nullptr);
    return seconds;
  }

 private:
  struct State {
    Runner runner;
    std::mutex mutex;
    pid_t process;
  };

  void start() { state_.reset(new State{{network_, threads_}, {}, getpid()}); }

  // A fork has none of the threads, so the state can be neither used nor destroyed there.
  void forget_if_forked() {
    if (state_ && state_->process != getpid()) static_cast<void>(state_.release());
  }

  std::shared_ptr<const Network> network_;
  int threads_;
  std::unique_ptr<State> state_;
};

}  // namespace

void bind_network(py::module_& module) {
  module.def("instruction_sets", &instruction_sets);
  module.attr("CHANNEL_BLOCK") = kChannelBlock;
  module.attr("ARENA") = View::kArena;
  module.attr("IMAGE") = View::kImage;
  py::class_<Network, std::shared_ptr<Network>>(module, "Network", py::module_local())
      .def(py::init(&make_network))
      .def_property_readonly("element_bytes", &Network::element_bytes)
      .def_property_readonly("methods", &Network::methods);
  py::class_<SharedRunner>(module, "Runner", py::module_local())
      .def(py::init<std::shared_ptr<Network>, int>())
      .def("run", &SharedRunner::run, py::arg("image"), py::arg("heads"), py::arg("arena") = py::none(),
           py::arg("timed") = false);
}

}  // namespace yolort::python
