// Places every tensor of one input shape in the arena.
#include <algorithm>

#include "network/layer.h"

namespace yolort::network {
namespace {

constexpr int kLongestSide = 1 << 14;
constexpr int64_t kAlignment = 64, kLargestArena = int64_t{1} << 33;  // elements

std::vector<int> buffers_of(const Operation& operation) {
  std::vector<int> used{operation.output.buffer};
  for (const ChannelRange& input : operation.inputs) used.push_back(input.buffer);
  return used;
}

// A view of all of each buffer, with no offset yet.
std::vector<View> whole_views(const std::vector<Buffer>& buffers, const std::vector<Grid>& grids) {
  require(grids.size() == buffers.size(), "there must be one grid for each buffer");
  std::vector<View> views;
  int outputs = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto [storage, channels] = buffers[i];
    const auto [rows, columns] = grids[i];
    const int pitch = storage == Storage::kArena ? padded(channels) : channels;
    require(rows >= 1 && columns >= 1 && std::max(rows, columns) <= kLongestSide &&
                int64_t{rows} * columns * pitch <= INT32_MAX,
            "a tensor has no usable size");
    views.push_back({storage, storage == Storage::kOutput ? outputs++ : -1, 0, rows, columns, channels, pitch});
  }
  return views;
}

struct Tensor {
  View* view;
  int64_t half_size;
  size_t first_step, last_step;
};

// The tensors of the arena, the largest first.
std::vector<Tensor> tensors_of(const std::vector<Operation>& operations, std::vector<View>& views) {
  std::vector<Tensor> tensors;
  std::vector<int> numbers(views.size(), -1);
  for (size_t step = 0; step < operations.size(); ++step) {
    for (int buffer : buffers_of(operations[step])) {
      View& view = views[buffer];
      if (view.storage != Storage::kArena) continue;
      if (numbers[buffer] < 0) {
        numbers[buffer] = tensors.size();
        const int64_t size = int64_t{view.pixels()} * view.pitch;
        tensors.push_back({&view, rounded_up(size / 2, kAlignment), step, step});
      }
      tensors[numbers[buffer]].last_step = step;
    }
  }
  std::stable_sort(tensors.begin(), tensors.end(),
                   [](const Tensor& a, const Tensor& b) { return a.half_size > b.half_size; });
  return tensors;
}

// A part of the arena that holds one tensor at a time.
struct Slot {
  int64_t centre;
  std::vector<Tensor> tensors;

  bool is_free_for(const Tensor& tensor) const {
    return std::all_of(tensors.begin(), tensors.end(), [&](const Tensor& other) {
      return other.last_step < tensor.first_step || tensor.last_step < other.first_step;
    });
  }
};

// Sets each tensor's offset, and returns the arena's size.
//
// Threads share out a tensor by rows, and writing memory that another core has in its cache is several times slower
// than writing one's own. So the tensors that reuse a slot all have their middle at its centre. Its first half then
// stays with the first half of the threads, and among tensors of one size every row stays with its thread.
int64_t allocate(const std::vector<Tensor>& tensors) {
  std::vector<Slot> slots;
  int64_t size = 0;
  for (const Tensor& tensor : tensors) {
    auto slot = std::find_if(slots.begin(), slots.end(), [&](const Slot& one) { return one.is_free_for(tensor); });
    if (slot == slots.end()) {
      slot = slots.insert(slot, {size + tensor.half_size, {}});
      size += 2 * tensor.half_size;
    }
    slot->tensors.push_back(tensor);
    tensor.view->offset = slot->centre - tensor.half_size;
  }
  return size;
}

}  // namespace

TensorPlaces place_tensors(const std::vector<Operation>& operations, const std::vector<Buffer>& buffers,
                           const std::vector<Grid>& grids) {
  std::vector<View> wholes = whole_views(buffers, grids);
  const int64_t arena_size = allocate(tensors_of(operations, wholes));
  require(arena_size <= kLargestArena, "the tensors are too large");
  const auto view_of = [&](const ChannelRange& range) {
    View view = wholes[range.buffer];
    view.offset += range.first;
    view.channels = range.channels;
    return view;
  };
  std::vector<Operands> all;
  for (const Operation& operation : operations) {
    Operands& operands = all.emplace_back();
    operands.input = view_of(operation.inputs[0]);
    operands.output = view_of(operation.output);
    if (operation.inputs.size() > 1) operands.second = view_of(operation.inputs[1]);
    if (operation.inputs.size() > 2) operands.third = view_of(operation.inputs[2]);
    if (operation.gate >= 0) operands.gate = wholes[operation.gate];
    const View& target = wholes[operation.output.buffer];
    const bool ends_buffer = operation.output.first + operation.output.channels == target.channels;
    operands.zeros = ends_buffer ? target.pitch - target.channels : 0;
    validate(operation, operands);
  }
  return {all, arena_size};
}

}  // namespace yolort::network
