// 3x3 convolutions by Winograd's method. The image is cut into tiles. Each tile is transformed, each position of the
// transformed tiles is one matrix product, and the products are transformed back. The transforms are in float32.
#pragma once

#include "network/kernels/epilogue.h"
#include "network/kernels/kernel_of.h"
#include "network/kernels/tiling.h"
#include "network/kernels/winograd_weights.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Product, class Element, int kOutputs, int kStride = 1>
class WinogradLayer final : public Layer {
 public:
  struct Weights : WinogradWeights<Product, kOutputs, kStride> {
    Weights(const PackingContext& packing, const Operation& operation)
        : WinogradWeights<Product, kOutputs, kStride>(packing, *operation.filter, operation.inputs[0].channels,
                                                      operation.output.channels),
          zeros(allocate<Element>(packing, padded(operation.inputs[0].channels))) {}

    const Element* zeros;
  };

  WinogradLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : operation_(operation),
        weights_(weights),
        operands_(operands),
        channels_(padded(operands.input.channels)),
        scale_(operation.pool ? 2 : 1),
        tile_columns_(divided_up(operands.output.columns * scale_, kOutputs)),
        tiles_(divided_up(operands.output.rows * scale_, kOutputs) * tile_columns_) {
    // Weights that stay in the cache serve small batches, whose own data then stays there too.
    const bool cached = int64_t{4} * Weights::kMatrices * weights_.steps * weights_.panels.channels() <= kCachedWeights;
    batch_ = std::min(tiles_, cached ? kSmallBatch : kLargeBatch);
  }

  size_t scratch_bytes() const override { return work_bytes() + Inputs::bytes(batch_, channels_); }

  void run(const Context& context) const override { run_tiles(context, {nullptr, 0}, tiles_); }

  void run_sparsely(const Context& context, const std::vector<int>& pixels) const override {
    const int columns = operands_.output.columns;
    std::vector<char> is_needed(tiles_);
    for (int pixel : pixels) is_needed[pixel / columns / kOutputs * tile_columns_ + pixel % columns / kOutputs] = true;
    std::vector<int> tiles;
    for (int tile = 0; tile < tiles_; ++tile) {
      if (is_needed[tile]) tiles.push_back(tile);
    }
    if (!tiles.empty()) run_tiles(context, {tiles.data(), 0}, tiles.size());
  }

 private:
  // The image's tiles from `first` on; or those entries of `listed`, if it is not null.
  struct Tiles {
    const int* listed;
    int first;

    int operator[](int i) const { return listed ? listed[first + i] : first + i; }
  };

  // A task takes one batch of tiles all the way through one group of panels. Transformed tiles never pass from one core
  // to another, which takes longer than transforming them again.
  void run_tiles(const Context& context, Tiles all, int total) const {
    const Epilogue<Element> epilogue(operation_, operands_, context);
    const Split split = split_among(context.pool.threads(), total);
    const int panels = weights_.panels.count();
    context.pool.run(split.batches * split.groups, [&](int task, int thread) {
      const int batch = task / split.groups, group = task % split.groups;
      const Tiles tiles{all.listed, boundary(total, batch, split.batches)};
      const int count = boundary(total, batch + 1, split.batches) - tiles.first;
      float* work = reinterpret_cast<float*>(context.scratch[thread]);
      const Inputs inputs(context.scratch[thread] + work_bytes(), count, channels_);
      transform_inputs(context, tiles, inputs, work);
      for (int panel = boundary(panels, group, split.groups); panel < boundary(panels, group + 1, split.groups);
           ++panel) {
        compute(inputs, tiles, panel, work, epilogue);
      }
    });
  }

  using Value = typename Product::Element;
  static constexpr int kSide = (kOutputs - 1) * kStride + 3, kPositions = kSide * kSide;
  static constexpr float kZeros[kPanel] = {};
  static constexpr int kCachedWeights = 400 << 10, kRows = most_rows<Product>(kPanelVectors);
  static constexpr int kSmallBatch = rounded_up(24, kRows), kLargeBatch = rounded_up(54, kRows);
  // Padded, as is Inputs::stride, or tiles would compete for the same places in the cache.
  static constexpr int kSumsStride = kPositions * kPanel + kChannelBlock;

  // Transformed tiles: [position, tile, channel], and for int16 each one's scales and terms, [tile, position].
  struct Inputs {
    static constexpr int kScalesStride = kPositions + kLanes;

    Inputs(char* memory, int tiles, int channels)
        : values(reinterpret_cast<Value*>(memory)),
          stride(position_bytes(tiles, channels) / sizeof(Value)),
          scales(reinterpret_cast<float*>(values + kPositions * stride)),
          terms(reinterpret_cast<int32_t*>(scales + tiles * kScalesStride)),
          tiles(tiles) {}

    static size_t position_bytes(int64_t tiles, int channels) {
      return (divided_up(tiles * channels * sizeof(Value), 64) | 1) * size_t{64};
    }
    static size_t bytes(int tiles, int channels) {
      return kPositions * position_bytes(tiles, channels) + 2 * sizeof(float) * tiles * kScalesStride;
    }

    Value* values;
    int64_t stride;
    float* scales;
    int32_t* terms;
    int tiles;
  };

  struct Split {
    int batches, groups;
  };

  // Each further group transforms the tiles again, and each further batch fetches the weights again. Costs count the
  // products of one tile and one output channel.
  Split split_among(int threads, int total) const {
    constexpr double kTransform = 40 * kStride * kStride;              // of a tile
    constexpr double kFetch = 20.0 * Weights::kMatrices / kPositions;  // of an output channel's weights
    const int panels = weights_.panels.count(), width = weights_.panels.width(0), fewest = divided_up(total, batch_);
    Split best{};
    double least = 0;
    for (int groups = 1; groups <= std::min(panels, threads); ++groups) {
      for (int batches = fewest; batches <= std::min(total, fewest + threads / groups); ++batches) {
        const double tiles = divided_up(total, batches), outputs = divided_up(panels, groups) * width;
        const double cost = divided_up(batches * groups, threads) * (tiles * (kTransform + outputs) + kFetch * outputs);
        if (!best.groups || cost < least) best = {batches, groups}, least = cost;
      }
    }
    return best;
  }

  int work_stride() const { return channels_ | kChannelBlock; }

  // One tile before it is rounded to int16, or a batch's sums for one panel.
  size_t work_bytes() const {
    return sizeof(float) * std::max(size_t{kPositions} * work_stride(), size_t{kSumsStride} * batch_);
  }

  void transform_inputs(const Context& context, Tiles tiles, const Inputs& inputs, float* work) const {
    const Window& window = operation_.filter->window;
    Patch<Element, kSide, kSide> patch(in_arena<Element>(context, operands_.input), operands_.input, weights_.zeros);
    for (int slot = 0; slot < inputs.tiles; ++slot) {
      const int tile = tiles[slot];
      const int row = tile / tile_columns_ * kOutputs, column = tile % tile_columns_ * kOutputs;
      patch.move_to(row * kStride - window.top, column * kStride - window.left);
      transform_input(patch, inputs, slot, work);
    }
  }

  __attribute__((noinline)) void transform_input(const Patch<Element, kSide, kSide>& patch, const Inputs& inputs,
                                                 int slot, float* work) const {
    const int64_t channels = channels_, shift = patch.shift();
    Value* const values = inputs.values + slot * channels;
    float* transformed = work;
    int64_t stride = work_stride();
    if constexpr (!Weights::kScaled) transformed = values, stride = inputs.stride;
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      Vector d[kPositions];
      YOLORT_UNROLL
      for (int x = 0; x < kSide; ++x) {
        YOLORT_UNROLL
        for (int y = 0; y < kSide; ++y) d[y * kSide + x] = load(patch.at(y, x) + (shift + channel));
        Transform<kOutputs, kStride>::input(d + x, kSide);
      }
      float* to = transformed + channel;
      YOLORT_UNROLL
      for (int y = 0; y < kSide; ++y) {
        Transform<kOutputs, kStride>::input(d + y * kSide, 1);
        YOLORT_UNROLL
        for (int x = 0; x < kSide; ++x, to += stride) {
          store(to, d[y * kSide + x]);
          asm("" : "+r"(to));  // or GCC keeps each position's address, and spills
        }
      }
    }
    if constexpr (Weights::kScaled) {
      const int first = slot * Inputs::kScalesStride;
      round_rows<Product>(work, stride, kPositions, channels,
                          {values, inputs.stride, inputs.scales + first, inputs.terms + first});
    }
  }

  // One panel of these tiles.
  void compute(const Inputs& inputs, Tiles tiles, int panel, float* sums, const Epilogue<Element>& epilogue) const {
    const int count = inputs.tiles;
    const int width = weights_.panels.width(panel);
    for (int position = 0; position < kPositions; ++position) {
      const int matrix = weight_for<kStride>(position / kSide) * Weights::kSide + weight_for<kStride>(position % kSide);
      const Value* values = inputs.values + position * inputs.stride;
      const DenseRows rows{reinterpret_cast<const char*>(values), static_cast<int64_t>(sizeof(Value)) * channels_};
      Tile<Product> tile{weights_.weights(panel, matrix),
                         weights_.steps,
                         kZeros,
                         0,
                         sums + position * width,
                         kPositions * width + kChannelBlock,
                         inputs.scales + position,
                         weights_.scales(panel, matrix),
                         inputs.terms + position,
                         weights_.terms(panel, matrix),
                         Inputs::kScalesStride};
      multiply<Product>(rows, count, weights_.panels.vectors(panel), tile);
    }
    for (int i = 0; i < count; ++i) {
      transform_output(sums + i * (kPositions * width + kChannelBlock), tiles[i], panel, epilogue);
    }
  }

  __attribute__((flatten)) void transform_output(const float* sums, int tile, int panel,
                                                 const Epilogue<Element>& epilogue) const {
    const View& output = operands_.output;
    const int channel = weights_.panels.first(panel), width = weights_.panels.width(panel), side = kOutputs / scale_;
    const int top = tile / tile_columns_ * side, left = tile % tile_columns_ * side;
    const int rows = std::min(side, output.rows - top), columns = std::min(side, output.columns - left);
    const bool pool = operation_.pool;
    const int64_t pixel = int64_t{top} * output.columns + left;
    const FusedEpilogue<Element> fused = epilogue.fused().from(pixel, channel);
    alignas(Vector) float results[kOutputs * kOutputs * kPanel];
    for (int lane = 0; lane < width; lane += kLanes) {
      Vector m[kPositions];
      const float* from = sums + lane;
      YOLORT_UNROLL
      for (int y = 0; y < kSide; ++y) {
        YOLORT_UNROLL
        for (int x = 0; x < kSide; ++x, from += width) m[y * kSide + x] = load(from);
        Transform<kOutputs, kStride>::output(m + y * kSide, 1);
      }
      YOLORT_UNROLL
      for (int x = 0; x < kOutputs; ++x) Transform<kOutputs, kStride>::output(m + x, kSide);
      if (pool) {  // before the activation, which does not change the order of values
        YOLORT_UNROLL
        for (int y = 0; y < kOutputs / 2; ++y) {
          YOLORT_UNROLL
          for (int x = 0; x < kOutputs / 2; ++x) {
            const Vector* four = m + 2 * (y * kSide + x);
            m[y * kSide + x] = max(max(four[0], four[1]), max(four[kSide], four[kSide + 1]));
          }
        }
      }
      const Vector bias = load(weights_.bias + channel + lane);
      YOLORT_UNROLL
      for (int y = 0; y < kOutputs; ++y) {
        if (y >= rows) break;
        Vector line[kOutputs][1];
        YOLORT_UNROLL
        for (int x = 0; x < kOutputs; ++x) line[x][0] = m[y * kSide + x] + bias;
        if (fused.output) {
          fused.from(y * output.columns, lane).finish(line, columns);
          continue;
        }
        YOLORT_UNROLL
        for (int x = 0; x < kOutputs; ++x) {
          if (x < columns) store(results + (y * columns + x) * width + lane, line[x][0]);
        }
      }
    }
    if (!fused.output) epilogue.finish({results, width, channel, pixel, columns, rows, output.columns});
  }

  const Operation& operation_;
  const Weights& weights_;
  Operands operands_;
  int channels_;
  int scale_;  // 2 with pooling
  int tile_columns_, tiles_;
  int batch_;  // the most tiles in one product
};

// The side of the tiles that should be quickest. Larger tiles need fewer products for each output, but waste more at
// the image's edges and have more weights, which for a small image take longer to fetch than to use.
inline int winograd_tile(const View& output, bool pool, int bytes_a_weight) {
  constexpr double kProductsAByte = 10;  // int16 products in the time that a byte comes from main memory
  const int scale = pool ? 2 : 1;
  int best = 0;
  double least = 0;
  for (int side = 2; side <= 4; side += scale) {
    const double tiles = divided_up(output.rows * scale, side) * divided_up(output.columns * scale, side);
    const double cost = (side + 2) * (side + 2) * std::max(tiles * bytes_a_weight / 2, kProductsAByte * bytes_a_weight);
    if (!best || cost < least) best = side, least = cost;
  }
  return best;
}

template <class Product, class Element>
std::unique_ptr<Kernel> winograd(const Operation& operation, const Operands& usual, const PackingContext& packing) {
  const int tile = winograd_tile(usual.output, operation.pool, sizeof(typename Product::Element));
  if (tile == 2) return kernel_of<WinogradLayer<Product, Element, 2>>(operation, packing, "Winograd 2x2");
  if (tile == 3) return kernel_of<WinogradLayer<Product, Element, 3>>(operation, packing, "Winograd 3x3");
  return kernel_of<WinogradLayer<Product, Element, 4>>(operation, packing, "Winograd 4x4");
}

// Whether a convolution of stride 2 is quicker by Winograd's method. Its tiles save fewer products than those of stride
// 1, so it takes many channels, and enough pixels to fill the tiles and to pay for fetching four times the weights.
// Where the weights are many, a small grid gains too little for the memory that they take.
inline bool suits_strided_winograd(const Window& window, const Operands& usual) {
  constexpr int kFewestChannels = 64, kFewestPixelsATile = 13;
  if (window.rows != 3 || window.columns != 3 || window.stride != 2 || window.dilation != 1) return false;
  const int tiles = divided_up(usual.output.rows, 4) * divided_up(usual.output.columns, 4);
  const int fewest_tiles = int64_t{usual.input.channels} * usual.output.channels <= 128 * 256 ? 15 : 64;
  return std::min(usual.input.channels, usual.output.channels) >= kFewestChannels && tiles >= fewest_tiles &&
         usual.output.pixels() >= kFewestPixelsATile * tiles;
}

template <class Product, class Element>
std::unique_ptr<Kernel> strided_winograd(const Operation& operation, const PackingContext& packing) {
  return kernel_of<WinogradLayer<Product, Element, 4, 2>>(operation, packing, "Winograd 4x4");
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
