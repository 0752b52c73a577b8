#include "yolort/heads.h"

#include <algorithm>
#include <cmath>

namespace yolort {
namespace {

// `entries` is the number of a box's entries that are not classes, which tells a kDistances head's bins.
Layout layout_of(HeadKind kind, int entries) {
  Layout layout{BoxCoding::kExponential, false, false, false, true, 1, kFirstClass};
  switch (kind) {
    case HeadKind::kYolo:
      break;
    case HeadKind::kYoloNewCoords:
      layout.coding = BoxCoding::kSquared, layout.activated = true;
      break;
    case HeadKind::kRegion:
      layout.softmax = layout.anchors_in_cells = true;
      break;
    case HeadKind::kRegionLogistic:
      layout.anchors_in_cells = true;
      break;
    case HeadKind::kBoxes:
      layout.coding = BoxCoding::kCorners, layout.activated = true;
      break;
    case HeadKind::kYoloV5:
      layout.coding = BoxCoding::kSquared;
      break;
    case HeadKind::kYoloX:
      layout.coding = BoxCoding::kFree, layout.anchors_in_cells = true;
      break;
    case HeadKind::kDistances:
      layout.coding = BoxCoding::kDistances, layout.has_objectness = false;
      layout.bins = std::clamp(entries / 4, 1, kMaxBins), layout.first_class = 4 * layout.bins;
      break;
  }
  return layout;
}

}  // namespace

bool has_loss(const Heads& heads) {
  return std::all_of(heads.head, heads.head + heads.count, [](const Head& head) {
    return head.layout.coding == (head.layout.activated ? BoxCoding::kSquared : BoxCoding::kExponential);
  });
}

void HeadSpec::validate() const {
  require(classes > 0 && classes < 1 << 24 && width > 0 && height > 0, "classes, width and height must be positive");
  require(!kinds.empty() && kinds.size() <= kMaxHeads, "there must be 1 to 6 heads");
  require(anchor_counts.size() == kinds.size() && scales.size() == kinds.size(),
          "each head needs a kind, an anchor count and a scale");
  size_t pairs = 0;
  for (size_t h = 0; h < kinds.size(); ++h) {
    require(kinds[h] >= 0 && kinds[h] <= static_cast<int>(HeadKind::kDistances), "unknown head kind");
    require(anchor_counts[h] > 0 && anchor_counts[h] <= kMaxAnchors, "a head must have 1 to 16 anchors");
    require(scales[h] > 0 && std::isfinite(scales[h]), "a head's scale must be positive");
    pairs += anchor_counts[h];
  }
  require(anchors.size() == 2 * pairs, "each anchor needs a width and a height");
  for (float side : anchors) require(side > 0 && std::isfinite(side), "anchors must be positive");
}

Heads bind_heads(const HeadSpec& spec, const std::vector<HeadTensor>& tensors, DType dtype, int64_t batch,
                 const TreeNode* tree) {
  spec.validate();
  require(tensors.size() == spec.kinds.size(), "there must be one tensor for each head");
  require(batch >= 0 && batch <= 65535, "a batch holds at most 65,535 images");
  Heads heads{
      {}, tree,       dtype,      static_cast<int32_t>(tensors.size()), static_cast<int32_t>(batch), spec.classes,
      0,  spec.width, spec.height};
  const float* anchor = spec.anchors.data();
  for (int h = 0; h < heads.count; ++h) {
    const HeadTensor& tensor = tensors[h];
    const int anchors = spec.anchor_counts[h];
    const Layout layout = layout_of(static_cast<HeadKind>(spec.kinds[h]), tensor.channels / anchors - spec.classes);
    if (const int wanted = anchors * (layout.first_class + spec.classes); tensor.channels != wanted) {
      throw std::invalid_argument("head " + std::to_string(h) + " has " + std::to_string(tensor.channels) +
                                  " channels, but its anchors and classes need " + std::to_string(wanted));
    }
    require(!tree || layout.has_objectness, "a class tree needs heads with objectness");
    require(tensor.rows > 0 && tensor.columns > 0, "a head's grid is empty");
    const double boxes = heads.boxes + 1.0 * anchors * tensor.rows * tensor.columns;
    require(boxes < 1 << 30 && boxes * spec.classes < UINT32_MAX, "boxes * classes must be below 2^32");
    Head& head = heads.head[h];
    head = {tensor,
            layout,
            anchors,
            heads.boxes,
            spec.scales[h],
            static_cast<float>(spec.width) / tensor.columns,
            static_cast<float>(spec.height) / tensor.rows,
            {}};
    const bool in_cells = layout.anchors_in_cells;
    for (int a = 0; a < anchors; ++a) {
      head.anchor[a][0] = *anchor++ * (in_cells ? head.cell_width : 1);
      head.anchor[a][1] = *anchor++ * (in_cells ? head.cell_height : 1);
    }
    heads.boxes = static_cast<int32_t>(boxes);
  }
  return heads;
}

}  // namespace yolort
