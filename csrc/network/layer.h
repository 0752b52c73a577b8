// A Kernel is one operation with its packed weights, and a Layer is a kernel at one input shape. Those in kernels/ are
// compiled once for each instruction set.
#pragma once

#include "network/memory.h"
#include "network/thread_pool.h"
#include "yolort/network.h"

namespace yolort::network {

// A ChannelRange, placed in memory for one input shape.
struct View {
  Storage storage;
  int output;      // for kOutput: which one
  int64_t offset;  // in elements, of the first pixel's first channel
  int rows, columns, channels;
  int pitch;  // elements from one pixel to the next

  int pixels() const { return rows * columns; }
};

struct Operands {
  View input, output;
  std::optional<View> second;  // a residual, a gate, or attention's keys
  std::optional<View> third;   // attention's values
  std::optional<View> gate;
  int zeros;  // the channels of padding that follow the output's in its buffer
};

// What one run works on.
struct Context {
  ThreadPool& pool;
  char* arena;
  const float* image;
  float* const* outputs;
  char* const* scratch;  // Layer::scratch_bytes, for each thread
};

class Layer {
 public:
  virtual ~Layer() = default;
  virtual void run(const Context& context) const = 0;
  // At least these pixels of the output, which are in order. Winograd's method takes the whole tiles that hold them.
  virtual void run_sparsely(const Context& context, const std::vector<int>& /* pixels */) const { run(context); }
  virtual size_t scratch_bytes() const { return 0; }
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual std::unique_ptr<Layer> plan(const Operands& operands) const = 0;  // the layer refers to this kernel
  virtual std::string method() const = 0;
};

// The allocator and thread pool for packing weights.
struct PackingContext {
  Memory& weights;
  ThreadPool& pool;
  bool sixteen_bit;
  bool sparse = false;  // `run_sparsely` must read only the windows of its pixels
};

// These throw std::invalid_argument unless a kernel can run the operation within its buffers. The first checks what
// holds at every shape, and the second one shape's grids.
void validate(const Operation& operation, const std::vector<Buffer>& buffers);
void validate(const Operation& operation, const Operands& operands);

// Where each operation's tensors lie at one input shape.
struct TensorPlaces {
  std::vector<Operands> operands;
  int64_t arena_size;  // in elements
};

TensorPlaces place_tensors(const std::vector<Operation>& operations, const std::vector<Buffer>& buffers,
                           const std::vector<Grid>& grids);

inline bool is_dense(const Operation& operation) { return operation.kind == Kind::kConvolution && operation.filter; }

inline bool is_pointwise(const Window& window) {
  return window.rows == 1 && window.columns == 1 && window.stride == 1 && window.top == 0 && window.left == 0;
}

inline bool suits_winograd(const Window& window) {
  return window.rows == 3 && window.columns == 3 && window.stride == 1 && window.dilation == 1;
}

// The kernel refers to `operation`. Its method is the best for `usual`.
using MakeKernel = std::unique_ptr<Kernel>(const Operation& operation, const Operands& usual,
                                           const PackingContext& packing);
namespace avx2 {
MakeKernel make_kernel;
}
namespace amd_avx2 {
MakeKernel make_kernel;
}
namespace avx2_vnni {
MakeKernel make_kernel;
}
namespace avx512_vnni {
MakeKernel make_kernel;
}
namespace avx512 {
MakeKernel make_kernel;
}
namespace avx512_bf16 {
MakeKernel make_kernel;
}
namespace amd_bf16 {
MakeKernel make_kernel;
}
namespace amx_bf16 {
MakeKernel make_kernel;
}

}  // namespace yolort::network
