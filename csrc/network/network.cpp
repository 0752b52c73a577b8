#include "yolort/network.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "network/gate.h"
#include "network/layer.h"

#ifdef __x86_64__
#include "network/x86_features.h"
#endif
#ifdef YOLORT_HAS_amx_bf16
#include "network/amx.h"
#endif

namespace yolort::network {
namespace {

struct InstructionSet {
  std::string name;
  MakeKernel* make_kernel;
  bool has_bf16;
};

std::vector<InstructionSet> supported() {
  std::vector<InstructionSet> sets;
#ifdef YOLORT_HAS_avx2
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", avx2::make_kernel, false});
#endif
#ifdef YOLORT_HAS_amd_avx2
  if (__builtin_cpu_is("amdfam17h")) sets.push_back({"amd_avx2", amd_avx2::make_kernel, false});
#endif
#ifdef YOLORT_HAS_avx2_vnni
  if (has_avx_vnni()) sets.push_back({"avx2_vnni", avx2_vnni::make_kernel, false});
#endif
#ifdef YOLORT_HAS_avx512
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return sets;
  }
  sets.push_back({"avx512", avx512::make_kernel, false});
#endif
#ifdef YOLORT_HAS_avx512_vnni
  if (!__builtin_cpu_supports("avx512vnni")) return sets;
  sets.push_back({"avx512_vnni", avx512_vnni::make_kernel, false});
#endif
#ifdef YOLORT_HAS_avx512_bf16
  if (!__builtin_cpu_supports("avx512bf16")) return sets;
  sets.push_back({"avx512_bf16", avx512_bf16::make_kernel, true});
#endif
#ifdef YOLORT_HAS_amd_bf16
  if (__builtin_cpu_is("amd")) sets.push_back({"amd_bf16", amd_bf16::make_kernel, true});
#endif
#ifdef YOLORT_HAS_amx_bf16
  if (amx::enable()) sets.push_back({"amx_bf16", amx_bf16::make_kernel, true});
#endif
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported()) names.push_back(set.name);
  return names;
}

Network::Network(std::vector<Operation> operations, std::vector<Buffer> buffers, const std::vector<Grid>& usual_grids,
                 const std::string& instruction_set, bool sixteen_bit, int threads)
    : operations_(std::move(operations)), buffers_(std::move(buffers)), weights_(std::make_unique<Memory>()) {
  const std::vector<InstructionSet> sets = supported();
  const auto set = std::find_if(sets.begin(), sets.end(), [&](const auto& one) { return one.name == instruction_set; });
  require(set != sets.end(), "this processor lacks that instruction set");
  require(threads > 0, "packing needs a thread");
  const auto is_image = [](const Buffer& buffer) { return buffer.storage == Storage::kImage; };
  require(std::count_if(buffers_.begin(), buffers_.end(), is_image) == 1, "one buffer must be the image");
  element_bytes_ = sixteen_bit && set->has_bf16 ? 2 : 4;
  for (const Operation& operation : operations_) validate(operation, buffers_);
  const TensorPlaces usual = place_tensors(operations_, buffers_, usual_grids);
  ThreadPool pool(threads);
  const FlushSubnormals flushing;
  for (size_t i = 0; i < operations_.size(); ++i) {
    const Operation& operation = operations_[i];
    const auto kernel = [&](bool sparse) {
      return set->make_kernel(operation, usual.operands[i], {*weights_, pool, sixteen_bit, sparse});
    };
    kernels_.push_back(kernel(false));
    sparse_kernels_.push_back(operation.gate >= 0 && suits_winograd(operation.filter->window) ? kernel(true) : nullptr);
  }
}

Network::~Network() = default;

std::vector<std::string> Network::methods() const {
  std::vector<std::string> names;
  for (const auto& kernel : kernels_) names.push_back(kernel->method());
  return names;
}

MemoryPlan::MemoryPlan(std::shared_ptr<const Network> network, const std::vector<Grid>& grids)
    : network_(std::move(network)) {
  const std::vector<Buffer>& buffers = network_->buffers_;
  const TensorPlaces places = place_tensors(network_->operations_, buffers, grids);
  arena_bytes_ = places.arena_size * network_->element_bytes_;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const int64_t size = int64_t{grids[i].rows} * grids[i].columns * buffers[i].channels;
    if (buffers[i].storage == Storage::kImage) image_size_ = size;
    if (buffers[i].storage == Storage::kOutput) output_sizes_.push_back(size);
  }
  for (size_t i = 0; i < network_->kernels_.size(); ++i) {
    layers_.push_back(network_->kernels_[i]->plan(places.operands[i]));
    scratch_bytes_ = std::max<int64_t>(scratch_bytes_, layers_.back()->scratch_bytes());
    const auto& sparse = network_->sparse_kernels_[i];
    sparse_layers_.push_back(sparse ? sparse->plan(places.operands[i]) : nullptr);
    if (sparse) scratch_bytes_ = std::max<int64_t>(scratch_bytes_, sparse_layers_.back()->scratch_bytes());
  }
  operands_ = places.operands;
}

MemoryPlan::~MemoryPlan() = default;

const Operation& MemoryPlan::operation(size_t layer) const { return network_->operations_[layer]; }

Runner::Runner(int threads) {
  require(threads > 0, "a runner needs a thread");
  pool_ = std::make_unique<ThreadPool>(threads);
  gate_ = std::make_unique<Gate>();
}

Runner::~Runner() = default;

void Runner::reserve(const MemoryPlan& plan) {
  if (memory_ && plan.arena_bytes_ <= arena_bytes_ && plan.scratch_bytes_ <= scratch_bytes_) return;
  const int64_t arena_bytes = std::max(arena_bytes_, plan.arena_bytes_);
  const int64_t scratch_bytes = std::max(scratch_bytes_, plan.scratch_bytes_);
  auto memory = std::make_unique<Memory>();
  char* arena = memory->allocate(arena_bytes);  // first, so that the scratch can share its last huge page
  std::vector<char*> scratch(pool_->threads());
  for (char*& block : scratch) block = memory->allocate(scratch_bytes);
  arena_ = arena;
  memory_ = std::move(memory);
  scratch_ = std::move(scratch);
  arena_bytes_ = arena_bytes;
  scratch_bytes_ = scratch_bytes;
}

void Runner::run(const MemoryPlan& plan, const float* image, float* const* outputs, const Sparsity& sparsity,
                 void* arena, double* seconds) {
  using Clock = std::chrono::steady_clock;
  reserve(plan);
  const Context context{*pool_, arena ? static_cast<char*>(arena) : arena_, image, outputs, scratch_.data()};
  int examined = -1;  // the output whose passing pixels the gate has
  std::optional<std::vector<Box>> regions;
  for (size_t i = 0; i < plan.layers_.size(); ++i) {
    const Operation& operation = plan.operation(i);
    const Operands& operands = plan.operands_[i];
    if (operation.in_regions && sparsity.regions && !regions) regions = sparsity.regions();
    const FlushSubnormals flushing;
    const auto start = seconds ? Clock::now() : Clock::time_point();
    const std::vector<int>* pixels = nullptr;
    if (const auto& scores = operands.gate; scores && sparsity.threshold > -INFINITY) {
      if (scores->output != examined) gate_->find_passing(*pool_, outputs[scores->output], *scores, sparsity.threshold);
      examined = scores->output;
      pixels = gate_->pixels_near(*scores, operation.reach);
    } else if (operation.in_regions && regions) {
      pixels = gate_->pixels_in(operands.output, *regions, operation.reach);
    }
    if (pixels) {
      (plan.sparse_layers_[i] ? plan.sparse_layers_ : plan.layers_)[i]->run_sparsely(context, *pixels);
    } else {
      plan.layers_[i]->run(context);
    }
    if (seconds) *seconds++ = std::chrono::duration<double>(Clock::now() - start).count();
  }
}

void Runner::share_out(const std::function<void(int, int)>& work) {
  const int parts = 2 * pool_->threads();  // so that a thread that wakes late still finds one
  pool_->run(parts, [&](int part, int) { work(part, parts); });
}

}  // namespace yolort::network
