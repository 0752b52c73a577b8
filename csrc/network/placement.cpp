// Places every tensor of one input shape in the arena.
#include <algorithm>
#include <map>

#include "network/layer.h"

namespace yolort::network {
namespace {

constexpr int kLongestSide = 1 << 14;
constexpr int64_t kAlignment = 64;  // elements

// First-fit allocation, which reuses memory that is still in cache.
class Arena {
 public:
  int64_t allocate(int64_t size) {
    size = (size + kAlignment - 1) / kAlignment * kAlignment;
    int64_t offset = 0;
    for (const auto& [start, end] : in_use_) {
      if (offset + size <= start) break;
      offset = end;
    }
    in_use_[offset] = offset + size;
    size_ = std::max(size_, offset + size);
    return offset;
  }

  void release(int64_t offset) { in_use_.erase(offset); }
  int64_t size() const { return size_; }

 private:
  std::map<int64_t, int64_t> in_use_;  // each block's start and end
  int64_t size_ = 0;
};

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

}  // namespace

TensorPlaces place_tensors(const std::vector<Operation>& operations, const std::vector<Buffer>& buffers,
                           const std::vector<Grid>& grids) {
  std::vector<View> wholes = whole_views(buffers, grids);
  std::vector<size_t> last_use(buffers.size());
  for (size_t step = 0; step < operations.size(); ++step) {
    for (int buffer : buffers_of(operations[step])) last_use[buffer] = step;
  }
  const auto view_of = [&](const ChannelRange& range) {
    View view = wholes[range.buffer];
    view.offset += range.first;
    view.channels = range.channels;
    return view;
  };
  Arena arena;
  std::vector<bool> allocated(buffers.size());
  std::vector<Operands> all;
  for (size_t step = 0; step < operations.size(); ++step) {
    const Operation& operation = operations[step];
    const std::vector<int> used = buffers_of(operation);
    for (int buffer : used) {
      View& whole = wholes[buffer];
      if (whole.storage != Storage::kArena || allocated[buffer]) continue;
      whole.offset = arena.allocate(int64_t{whole.pixels()} * whole.pitch);
      allocated[buffer] = true;
    }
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
    for (int buffer : used) {
      if (allocated[buffer] && last_use[buffer] == step) arena.release(wholes[buffer].offset);
    }
  }
  require(arena.size() <= INT32_MAX, "the tensors are too large");
  return {all, arena.size()};
}

}  // namespace yolort::network
