// A whole network on the CPU, in one call. Its weights are packed once, and its memory is planned for each input shape.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "yolort/types.h"

namespace yolort::network {

// Tensors are channels-last. In the arena their channels are padded to a multiple of this, with finite values.
inline constexpr int kChannelBlock = 16;

template <class Integer>
constexpr Integer rounded_up(Integer amount, Integer unit) {
  return (amount + unit - 1) / unit * unit;
}

inline constexpr int padded(int channels) { return rounded_up(channels, kChannelBlock); }

enum class Storage {
  kArena,   // of the network's own type: bf16 or float32
  kImage,   // the caller's input: float32, one plane a channel
  kOutput,  // one of the caller's outputs, in the order of the buffers: float32, with no padding
};

struct Buffer {
  Storage storage;
  int channels;
};

struct Grid {
  int rows, columns;
};

// Some channels of a buffer. So concatenation and splitting need no operation.
struct ChannelRange {
  int buffer, first, channels;
};

// float32 values that need not be aligned.
struct Span {
  const char* data = nullptr;
  int64_t count = 0;
};

struct Filter {
  Window window;
  Span weights;  // [outputs, inputs, rows, columns]; depthwise: [channels, rows, columns]
  Span bias;
  Activation activation;
};

// yolort/core/network/operations.py defines what each computes.
enum class Kind {
  kConvolution,  // `depthwise`, or `filter`, or the first and then a 1x1 second; then any residual, `after` and `pool`
  kMaxPool,
  kAveragePool,
  kGlobalMaxPool,
  kGlobalAveragePool,
  kUpsample,  // each pixel `window.stride` times each way
  kAdd,       // then `after`
  kMultiply,
  kScale,  // by `filter`, which has one weight a channel
  kCopy,   // to or from channels that do not start a block, or into an output
  kSelect,
  kSpaceToDepth,  // these three by `window.stride`
  kDepthToSpace,
  kDarknetReorg,
  kAttention,
};

struct Operation {
  Kind kind = Kind::kConvolution;
  std::vector<ChannelRange> inputs;
  ChannelRange output{};
  std::optional<Filter> depthwise, filter;
  Activation after;
  bool pool = false;  // the largest of each 2x2 pixels. Only for the first layer and for 3x3 filters of stride 1
  float gain[3] = {1, 1, 1}, shift[3] = {0, 0, 0};  // for the first layer: applied to the image, and not to its padding
  Window window;
  bool counts_padding = false;   // kAveragePool
  std::vector<int32_t> indices;  // kSelect: the input's channel for each of the output's
  int heads = 1, areas = 1;      // kAttention
  float scale = 1;               // likewise
  // A convolution may be needed only within `reach` pixels of those at which a channel of the buffer `gate`, which is
  // an output that earlier operations wrote, passes the run's threshold.
  int gate = -1, reach = 0;
  bool in_regions = false;  // or only within `reach` pixels of the run's regions
};

// Those that this processor has, from the least: "avx2", "amd_avx2", "avx2_vnni", "avx512", "avx512_vnni",
// "avx512_bf16", and then "amd_bf16" or "amx_bf16". AMD's two have the instructions of the set before, in a mix that
// suits its cores.
std::vector<std::string> instruction_sets();

struct Operands;
class Gate;
class Kernel;
class Layer;
class Memory;
class ThreadPool;

// The operations with their packed weights. Any number of memory plans and runners may share them.
class Network {
 public:
  // With `sixteen_bit`, most layers multiply in int16 or bf16, and on the sets with bf16 the tensors are bf16. Each
  // layer's method is chosen for `usual_grids`, which has one for each buffer. Throws std::invalid_argument for an
  // operation that would reach outside its buffers or its weights.
  Network(std::vector<Operation> operations, std::vector<Buffer> buffers, const std::vector<Grid>& usual_grids,
          const std::string& instruction_set, bool sixteen_bit, int threads);
  ~Network();

  int element_bytes() const { return element_bytes_; }  // of the arena
  std::vector<std::string> methods() const;             // how each operation is computed

 private:
  friend class MemoryPlan;
  std::vector<Operation> operations_;
  std::vector<Buffer> buffers_;
  int element_bytes_;
  std::unique_ptr<Memory> weights_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<std::unique_ptr<Kernel>> sparse_kernels_;  // where a gated operation's own kernel cannot run sparsely
};

// A network at one input shape: each tensor's place in the arena, and each layer's tiling. It allocates no tensor.
class MemoryPlan {
 public:
  // Throws std::invalid_argument unless the grids, one for each buffer, fit the operations.
  MemoryPlan(std::shared_ptr<const Network> network, const std::vector<Grid>& grids);
  ~MemoryPlan();

  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t image_size() const { return image_size_; }  // these two count floats
  const std::vector<int64_t>& output_sizes() const { return output_sizes_; }
  size_t layer_count() const { return layers_.size(); }

 private:
  friend class Runner;
  const Operation& operation(size_t layer) const;

  std::shared_ptr<const Network> network_;
  int64_t arena_bytes_ = 0, scratch_bytes_ = 0, image_size_ = 0;
  std::vector<int64_t> output_sizes_;
  std::vector<std::unique_ptr<Layer>> layers_, sparse_layers_;
  std::vector<Operands> operands_;
};

// What a run may leave unwritten.
struct Sparsity {
  float threshold = -INFINITY;  // gated operations: whatever no value of at least this needs
  // Operations `in_regions`: whatever lies outside these boxes, in fractions of the image. It is called once, after
  // all earlier operations. Without it they run everywhere.
  std::function<std::vector<Box>()> regions;
};

// Threads and memory for one frame at a time. The result has the same bits at any number of threads.
class Runner {
 public:
  explicit Runner(int threads);
  ~Runner();

  // Its memory grows to the largest plan that it has run, or reserved for.
  void reserve(const MemoryPlan& plan);

  // A null `arena` takes the runner's own. `seconds`, if not null, gets each operation's time.
  void run(const MemoryPlan& plan, const float* image, float* const* outputs, const Sparsity& sparsity, void* arena,
           double* seconds);

  // Calls work(part, parts) for each part, on the runner's threads. `work` must not throw.
  void share_out(const std::function<void(int, int)>& work);

 private:
  std::unique_ptr<ThreadPool> pool_;
  std::unique_ptr<Gate> gate_;
  std::unique_ptr<Memory> memory_;
  int64_t arena_bytes_ = 0, scratch_bytes_ = 0;
  char* arena_ = nullptr;
  std::vector<char*> scratch_;
};

}  // namespace yolort::network
