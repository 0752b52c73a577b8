// A whole convolutional network on the CPU, in one call. Weights are packed once, and buffers are planned by the
// caller.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "yolort/types.h"

namespace yolort::network {

// Tensors are channels-last. In the arena their channels are padded to a multiple of this, with finite values.
inline constexpr int kChannelBlock = 16;

inline constexpr int padded(int channels) { return (channels + kChannelBlock - 1) / kChannelBlock * kChannelBlock; }

// Some channels of a tensor. Concatenation and splitting are only views.
struct View {
  static constexpr int kArena = -1;  // of the network's own type: bf16 or float32
  static constexpr int kImage = -2;  // the input: float32, one plane a channel
  int buffer;                        // or a head's number: float32, with no padding
  int64_t offset;                    // in elements, of the first pixel's first channel
  int rows, columns, channels;
  int pitch;  // elements from one pixel to the next

  int pixels() const { return rows * columns; }
};

struct Step {
  Activation activation = Activation::kLinear;
  float slope = 0;  // of kLeaky: from 0 to 1
};

// float32 values that need not be aligned.
struct Floats {
  const char* data = nullptr;
  int64_t count = 0;
};

struct Window {
  int rows = 1, columns = 1, stride = 1, dilation = 1;
  int top = 0, left = 0;  // padding. That below and to the right follows from the output's size
};

struct Filter {
  Window window;
  Floats weights;  // [outputs, inputs, rows, columns]; depthwise: [channels, rows, columns]
  Floats bias;     // empty for zeros
  Step step;       // after the bias
};

enum class Kind {
  kConvolution,   // `depthwise`, or `filter`, or the first and then a 1x1 second; then the residual, `after` and `pool`
  kMaxPool,       // by `window`
  kUpsample,      // each pixel `window.stride` times each way, so also a plain copy
  kAdd,           // input + residual, then `after`
  kCopyChannels,  // to or from channels that do not start a block, or into a head
  kGather,        // element i of the output, by pixel and then channel, is element indices[i] of the input
};

struct Operation {
  Kind kind = Kind::kConvolution;
  View input{}, output{};
  std::optional<View> residual;
  std::optional<Filter> depthwise, filter;
  Step after;
  bool pool = false;  // the largest of each 2x2 pixels. Only for the first layer and for 3x3 filters of stride 1
  float gain[3] = {1, 1, 1}, shift[3] = {0, 0, 0};  // for the first layer: applied to the image, and not to its padding
  Window window;
  int zeros = 0;  // kCopyChannels: the channels of padding to write after the output's
  std::vector<int32_t> indices;
};

// What the caller has planned. Sizes count elements.
struct Buffers {
  int64_t arena, image;
  std::vector<int64_t> heads;
};

// Those that this processor has, from the least: "avx2", "avx512", and "avx512_bf16", which includes VNNI.
std::vector<std::string> instruction_sets();

class Layer;
class Memory;
class ThreadPool;

// The packed weights. Any number of runners may share them.
class Network {
 public:
  // With `sixteen_bit`, 3x3 layers multiply in int16; and on avx512_bf16 tensors and other layers are bf16.
  // Throws std::invalid_argument for an operation that would reach outside `buffers` or its weights.
  Network(const std::vector<Operation>& operations, Buffers buffers, const std::string& instruction_set,
          bool sixteen_bit, int threads);
  ~Network();

  const Buffers& buffers() const { return buffers_; }
  int element_bytes() const { return element_bytes_; }  // of the arena
  std::vector<std::string> methods() const;             // how each operation is computed

 private:
  friend class Runner;
  Buffers buffers_;
  int element_bytes_;
  std::unique_ptr<Memory> weights_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

// Threads and scratch memory for one frame at a time. The result has the same bits at any number of threads.
class Runner {
 public:
  Runner(std::shared_ptr<const Network> network, int threads);
  ~Runner();

  // A null `arena` takes the runner's own. `seconds`, if not null, gets each operation's time.
  void run(const float* image, float* const* heads, void* arena, double* seconds);
  const Network& network() const { return *network_; }

 private:
  std::shared_ptr<const Network> network_;
  std::unique_ptr<Memory> memory_;
  std::unique_ptr<ThreadPool> pool_;
  char* arena_;
  std::vector<char*> scratch_;
};

}  // namespace yolort::network
