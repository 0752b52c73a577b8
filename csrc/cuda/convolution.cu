// A convolution as a matrix product on the tensor cores: output pixels by output channels, over a depth of window
// taps times input channels. It is made for layers too small to fill a GPU, whose time is the latency of memory.
//
// The order of the depth does not matter, so a lane loads a whole pack of channels straight into the registers that
// the tensor cores read, and the weights are stored to match. They are also stored so that each lane ends with a whole
// pack of output channels. A layer with few pixels is split along its depth, between the warps of a block.
#include "cuda/epilogue.cuh"
#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"
#include "yolort/window_layer.h"

namespace yolort::cuda {
namespace {

constexpr int kTilePixels = 16;  // a warp's tile is this many pixels by kWeightBlock channels
constexpr int kPacksAStep = kWeightBlock / kPack;
constexpr int kFewestWarps = 4, kMostSplits = 8;  // of a block
constexpr int kResidentWarps = 32;                // of a multiprocessor, which leaves a thread 64 registers
constexpr int kWantedWarps = 48;                  // for each multiprocessor: a layer with fewer is split

using Words = Pack<uint32_t, 4>;  // a pack of fp16, as the tensor cores take it

// Divides a number below 2^30 by multiplying.
struct Divisor {
  uint32_t reciprocal, shift = 30;

  explicit Divisor(int divisor) {
    while (1u << (shift - 30) < static_cast<uint32_t>(divisor)) ++shift;
    reciprocal = (uint64_t{1} << shift) / divisor + 1;
  }
  __device__ __forceinline__ int quotient(uint32_t dividend) const { return uint64_t{dividend} * reciprocal >> shift; }
};

struct Product {
  WindowLayer layer;
  int steps;  // of kWeightBlock depths
  Divisor columns, rows, packs_a_tap, taps_a_row;
};

// Where a pixel's window starts in the input. Past the last pixel, it lies wholly outside.
struct Corner {
  int y, x, element;
};

__device__ __forceinline__ Corner corner_of(const Product& product, int pixel) {
  const WindowLayer& layer = product.layer;
  if (pixel >= layer.epilogue.pixels) return {layer.input_rows, 0, 0};
  const int line = product.columns.quotient(pixel), image = product.rows.quotient(line);
  const int y = (line - image * layer.rows) * layer.window.stride - layer.window.top;
  const int x = (pixel - line * layer.columns) * layer.window.stride - layer.window.left;
  return {y, x, ((image * layer.input_rows + y) * layer.input_columns + x) * static_cast<int>(layer.input.pitch)};
}

// One step of a tile. Lane 4 g + t has the pixels g and g + 8, and the pack t of the step's depths.
__device__ __forceinline__ void add_step(const Product& product, const Corner (&corners)[2], int step,
                                         float (&sums)[4][4]) {
  const WindowLayer& layer = product.layer;
  const int pack = step * kPacksAStep + threadIdx.x % 4, tap = product.packs_a_tap.quotient(pack);
  const int row = product.taps_a_row.quotient(tap), channel = pack * kPack - tap * layer.input_channels;
  const int down = row * layer.window.dilation, across = (tap - row * layer.window.columns) * layer.window.dilation;
  const int offset = (down * layer.input_columns + across) * static_cast<int>(layer.input.pitch) + channel;
  Words pixels[2] = {}, weights[4];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const bool inside = row < layer.window.rows &&
                        static_cast<unsigned>(corners[i].y + down) < static_cast<unsigned>(layer.input_rows) &&
                        static_cast<unsigned>(corners[i].x + across) < static_cast<unsigned>(layer.input_columns);
    if (inside) pixels[i] = *reinterpret_cast<Words*>(element_at<Half>(layer.input, 0, corners[i].element + offset));
  }
  const Words* stored = static_cast<const Words*>(layer.weights) + (blockIdx.y * product.steps + step) * 4 * kWarp;
#pragma unroll
  for (int j = 0; j < 4; ++j) weights[j] = stored[j * kWarp + threadIdx.x];
#pragma unroll
  for (int word = 0; word < 4; word += 2) {
    const uint32_t *upper = pixels[0].value + word, *lower = pixels[1].value + word;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint32_t* column = weights[j].value + word;
      multiply_add({upper[0], lower[0], upper[1], lower[1]}, {column[0], column[1]}, sums[j]);
    }
  }
}

template <int kSplits>
constexpr int kTiles = kSplits < kFewestWarps ? kFewestWarps / kSplits : 1;  // of a block

// A block's threads are lanes, by splits of the depth, by tiles.
template <int kSplits>
__global__ void __launch_bounds__(kWarp * kSplits * kTiles<kSplits>, kResidentWarps / (kSplits * kTiles<kSplits>))
    convolution_kernel(const __grid_constant__ Product product) {
  const Epilogue& epilogue = product.layer.epilogue;
  const int lane = threadIdx.x, split = kSplits > 1 ? threadIdx.y : 0;
  const int pixel = (blockIdx.x * kTiles<kSplits> + threadIdx.z) * kTilePixels + lane / 4;
  const int channel = blockIdx.y * kWeightBlock + lane % 4 * kPack;
  const Corner corners[2] = {corner_of(product, pixel), corner_of(product, pixel + 8)};
  float bias[kPack], sums[4][4] = {};
  if (split == 0) load_bias(epilogue, channel, bias);
#pragma unroll
  for (int i = 0; i < 2 * kPack && split == 0; ++i) sums[i / 4][i % 4] = bias[i / 4 * 2 + i % 2];
  const int begin = split * product.steps / kSplits, end = (split + 1) * product.steps / kSplits;
  follow_previous_kernel();
#pragma unroll 1
  for (int step = begin; step < end; ++step) add_step(product, corners, step, sums);

  // The first two splits each add up and finish half of the tile's pixels. The order of the sums is fixed.
  if constexpr (kSplits > 1) {
    using Sums = Pack<float, 4>;
    __shared__ Sums partial[kTiles<kSplits>][kSplits][2][2][kWarp];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i / 2, j = i % 2 * 2;
      partial[threadIdx.z][split][half][i % 2][lane] = {sums[j][2 * half], sums[j][2 * half + 1], sums[j + 1][2 * half],
                                                        sums[j + 1][2 * half + 1]};
    }
    __syncthreads();
    if (split >= 2 || channel >= epilogue.channels || pixel + 8 * split >= epilogue.pixels) return;
    float values[kPack] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSplits; ++i) {
      const Sums part = partial[threadIdx.z][i / 2][split][i % 2][lane];
#pragma unroll
      for (int k = 0; k < 4; ++k) values[i % 2 * 4 + k] += part.value[k];
    }
    finish<Half>(epilogue, pixel + 8 * split, channel, values);
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (channel >= epilogue.channels || pixel + 8 * half >= epilogue.pixels) return;
      float values[kPack];
#pragma unroll
      for (int i = 0; i < kPack; ++i) values[i] = sums[i / 2][2 * half + i % 2];
      finish<Half>(epilogue, pixel + 8 * half, channel, values);
    }
  }
}

// Doubles the splits until there are enough warps, or each has one step.
template <int kSplits>
void launch_split(const Product& product, int multiprocessors, Stream stream) {
  const Epilogue& epilogue = product.layer.epilogue;
  const dim3 grid(blocks_for(epilogue.pixels, kTiles<kSplits> * kTilePixels),
                  blocks_for(epilogue.channels, kWeightBlock));
  if constexpr (kSplits < kMostSplits) {
    const int64_t tiles = int64_t{blocks_for(epilogue.pixels, kTilePixels)} * grid.y;
    if (2 * kSplits * tiles <= kWantedWarps * multiprocessors && 2 * kSplits <= product.steps) {
      return launch_split<2 * kSplits>(product, multiprocessors, stream);
    }
  }
  launch_overlapped(convolution_kernel<kSplits>, grid, dim3(kWarp, kSplits, kTiles<kSplits>), stream, product);
}

}  // namespace

int tensor_core_multiprocessors() {
  if (architecture_of(convolution_kernel<1>) < 75) return 0;
  int device = 0, multiprocessors = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  return multiprocessors;
}

void convolution(const WindowLayer& layer, Stream stream) {
  const int multiprocessors = tensor_core_multiprocessors();
  require(multiprocessors > 0, "the kernels were built without tensor cores for this GPU");
  const int packs_a_tap = layer.input_channels / kPack;
  const int steps = blocks_for(layer.window.rows * layer.window.columns * packs_a_tap, kPacksAStep);
  const Product product{
      layer, steps, Divisor(layer.columns), Divisor(layer.rows), Divisor(packs_a_tap), Divisor(layer.window.columns)};
  launch_split<1>(product, multiprocessors, stream);
}

}  // namespace yolort::cuda
