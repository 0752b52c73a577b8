#include "yolort/network.h"

#include <algorithm>
#include <chrono>

#include "network/layer.h"

namespace yolort::network {
namespace {

struct InstructionSet {
  std::string name;
  std::unique_ptr<Layer> (*make_layer)(const Operation&, const Workshop&);
  bool has_bf16;
};

std::vector<InstructionSet> supported() {
  std::vector<InstructionSet> sets;
#ifdef YOLORT_NETWORK_KERNELS
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", avx2::make_layer, false});
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return sets;
  }
  sets.push_back({"avx512", avx512::make_layer, false});
  if (!__builtin_cpu_supports("avx512bf16") || !__builtin_cpu_supports("avx512vnni")) return sets;
  sets.push_back({"avx512_bf16", avx512_bf16::make_layer, true});
#endif
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported()) names.push_back(set.name);
  return names;
}

Network::Network(const std::vector<Operation>& operations, Buffers buffers, const std::string& instruction_set,
                 bool sixteen_bit, int threads)
    : buffers_(std::move(buffers)), weights_(std::make_unique<Memory>()) {
  const std::vector<InstructionSet> sets = supported();
  const auto set = std::find_if(sets.begin(), sets.end(), [&](const auto& one) { return one.name == instruction_set; });
  require(set != sets.end(), "this processor lacks that instruction set");
  require(threads > 0 && buffers_.arena >= 0 && buffers_.arena < int64_t{1} << 31, "the arena's size is not usable");
  element_bytes_ = sixteen_bit && set->has_bf16 ? 2 : 4;
  for (const Operation& operation : operations) validate(operation, buffers_);
  ThreadPool pool(threads);
  const FlushSubnormals flushing;
  for (const Operation& operation : operations)
    layers_.push_back(set->make_layer(operation, {*weights_, pool, sixteen_bit}));
}

Network::~Network() = default;

std::vector<std::string> Network::methods() const {
  std::vector<std::string> names;
  for (const auto& layer : layers_) names.push_back(layer->method());
  return names;
}

Runner::Runner(std::shared_ptr<const Network> network, int threads)
    : network_(std::move(network)), memory_(std::make_unique<Memory>()) {
  require(threads > 0, "a runner needs a thread");
  size_t scratch = 0;
  for (const auto& layer : network_->layers_) {
    scratch = std::max(scratch, layer->scratch_bytes());
  }
  arena_ = memory_->allocate(network_->buffers_.arena * network_->element_bytes_);
  for (int thread = 0; thread < threads; ++thread) scratch_.push_back(memory_->allocate(scratch));
  pool_ = std::make_unique<ThreadPool>(threads);
}

Runner::~Runner() = default;

void Runner::run(const float* image, float* const* heads, void* arena, double* seconds) {
  using Clock = std::chrono::steady_clock;
  const FlushSubnormals flushing;
  const Context context{*pool_, arena ? static_cast<char*>(arena) : arena_, image, heads, scratch_.data()};
  for (const auto& layer : network_->layers_) {
    const auto start = seconds ? Clock::now() : Clock::time_point();
    layer->run(context);
    if (seconds) *seconds++ = std::chrono::duration<double>(Clock::now() - start).count();
  }
}

}  // namespace yolort::network
