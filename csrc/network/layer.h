// One operation with its packed weights. The layers in kernels/ are compiled once for each instruction set.
#pragma once

#include "network/memory.h"
#include "network/thread_pool.h"
#include "yolort/network.h"

namespace yolort::network {

// What one run works on.
struct Context {
  ThreadPool& pool;
  char* arena;
  const float* image;
  float* const* heads;
  char* const* scratch;  // Layer::scratch_bytes, for each thread
};

class Layer {
 public:
  virtual ~Layer() = default;
  virtual void run(const Context& context) const = 0;
  virtual std::string method() const = 0;
  virtual size_t scratch_bytes() const { return 0; }
};

// What a layer is made with.
struct Workshop {
  Memory& weights;
  ThreadPool& pool;
  bool sixteen_bit;
};

// Throws std::invalid_argument unless the layers can run `operation` within `buffers`.
void validate(const Operation& operation, const Buffers& buffers);

inline bool is_pointwise(const Window& window) {
  return window.rows == 1 && window.columns == 1 && window.stride == 1 && window.top == 0 && window.left == 0;
}

inline bool suits_winograd(const Window& window) {
  return window.rows == 3 && window.columns == 3 && window.stride == 1 && window.dilation == 1;
}

namespace avx2 {
std::unique_ptr<Layer> make_layer(const Operation& operation, const Workshop& workshop);
}
namespace avx512 {
std::unique_ptr<Layer> make_layer(const Operation& operation, const Workshop& workshop);
}
namespace avx512_bf16 {
std::unique_ptr<Layer> make_layer(const Operation& operation, const Workshop& workshop);
}

}  // namespace yolort::network
