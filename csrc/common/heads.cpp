#include "yolort/heads.h"

#include <algorithm>
#include <cmath>

namespace yolort {
namespace {

// Points each of the head's branches at its values.
void bind_branches(Head& head, int number, const HeadTensors& tensors, int classes, const Extra& extra,
                   int element_bytes) {
  const auto channels_of = [&](int branch) { return head.layout.channels(Branch(branch), head.bins, classes, extra); };
  int all_channels = 0;
  size_t branches = 0;
  for (int branch = 0; branch < kBranches; ++branch) {
    all_channels += channels_of(branch);
    branches += channels_of(branch) > 0;
  }
  const bool joined = tensors.size() == 1;
  require(joined || tensors.size() == branches, "a head needs one tensor, or one for each of its branches");
  const HeadTensor* tensor = tensors.data();
  int64_t first_channel = 0;
  for (int branch = 0; branch < kBranches; ++branch) {
    if (channels_of(branch) == 0) continue;
    const int channels_an_anchor = joined ? all_channels : channels_of(branch);
    if (const int wanted = head.anchors * channels_an_anchor; tensor->channels != wanted) {
      throw std::invalid_argument("head " + std::to_string(number) + " has " + std::to_string(tensor->channels) +
                                  " channels, but its anchors and classes need " + std::to_string(wanted));
    }
    require(tensor->rows == head.rows && tensor->columns == head.columns, "a head's branches must have one grid");
    const char* data = static_cast<const char*>(tensor->data) + first_channel * tensor->channel_stride * element_bytes;
    head.branch[branch] = {data, tensor->image_stride, channels_an_anchor * tensor->channel_stride,
                           tensor->channel_stride, tensor->cell_stride};
    if (joined) {
      first_channel += channels_of(branch);
    } else {
      ++tensor;
    }
  }
}

}  // namespace

const std::vector<NamedLayout>& head_layouts() {
  constexpr bool no = false, yes = true;
  // clang-format off
  static const std::vector<NamedLayout> table{
      //                    coding                   activated softmax in cells anchors objectness region loss
      {"yolo",             {BoxCoding::kExponential, no,       no,     no,      yes,    yes,       yes}},
      {"yolo, new_coords", {BoxCoding::kSquared,     yes,      no,     no,      yes,    yes,       yes}},
      {"region",           {BoxCoding::kExponential, no,       yes,    yes,     yes,    yes,       yes}},
      {"region, logistic", {BoxCoding::kExponential, no,       no,     yes,     yes,    yes,       yes}},
      {"boxes",            {BoxCoding::kCorners,     yes,      no,     no,      no,     yes,       no}},
      {"yolov5",           {BoxCoding::kSquared,     no,       no,     no,      yes,    yes,       yes}},
      {"yolox",            {BoxCoding::kFree,        no,       no,     yes,     no,     yes,       no}},
      {"distances",        {BoxCoding::kDistances,   no,       no,     no,      no,     no,        no}},
  };
  // clang-format on
  return table;
}

Extra HeadSpec::extra() const {
  if (extra_branch.empty() || extra_branch[0] == 0) return {};
  require(extra_branch.size() == 5,
          "an extra branch is a kind, channels, whether it has a logistic, a scale and an offset");
  const float kind = extra_branch[0], channels = extra_branch[1];
  require(kind >= 1 && kind <= 3 && channels >= 1 && channels < 1 << 16, "unknown kind of extra branch");
  const Extra extra{ExtraKind(kind), int32_t(channels), extra_branch[2] > 0, extra_branch[3], extra_branch[4]};
  require(extra.kind != ExtraKind::kAngle || extra.channels == 1, "an angle is one channel");
  require(extra.kind != ExtraKind::kKeypoints || extra.channels % (2 + extra.logistic) == 0,
          "a keypoint is two channels, or three with its confidence");
  return extra;
}

void HeadSpec::validate() const {
  require(classes > 0 && classes < 1 << 24 && width > 0 && height > 0, "classes, width and height must be positive");
  require(!kinds.empty() && kinds.size() <= kMaxHeads, "there must be 1 to 6 heads");
  require(anchor_counts.size() == kinds.size() && bins.size() == kinds.size() && scales.size() == kinds.size(),
          "each head needs a kind, an anchor count, bins and a scale");
  size_t pairs = 0;
  for (size_t h = 0; h < kinds.size(); ++h) {
    require(kinds[h] >= 0 && kinds[h] < static_cast<int>(head_layouts().size()), "unknown head kind");
    require(anchor_counts[h] > 0 && anchor_counts[h] <= kMaxAnchors, "a head must have 1 to 16 anchors");
    require(scales[h] > 0 && std::isfinite(scales[h]), "a head's scale must be positive");
    pairs += anchor_counts[h];
  }
  require(anchors.size() == 2 * pairs, "each anchor needs a width and a height");
  for (float side : anchors) require(side > 0 && std::isfinite(side), "anchors must be positive");
  extra();
}

Heads bind_heads(const HeadSpec& spec, const std::vector<HeadTensors>& tensors, DType dtype, int64_t batch,
                 const TreeNode* tree) {
  spec.validate();
  require(tensors.size() == spec.kinds.size(), "there must be one tensor for each head");
  require(batch >= 0 && batch <= 65535, "a batch holds at most 65,535 images");
  Heads heads{
      {},           tree, dtype,      spec.extra(), static_cast<int32_t>(tensors.size()), static_cast<int32_t>(batch),
      spec.classes, 0,    spec.width, spec.height};
  const float* anchor = spec.anchors.data();
  for (int h = 0; h < heads.count; ++h) {
    Head& head = heads.head[h];
    require(!tensors[h].empty() && tensors[h][0].rows > 0 && tensors[h][0].columns > 0, "a head's grid is empty");
    head.layout = head_layouts()[spec.kinds[h]].layout;
    head.rows = tensors[h][0].rows;
    head.columns = tensors[h][0].columns;
    head.anchors = spec.anchor_counts[h];
    head.bins = spec.bins[h];
    head.first_box = heads.boxes;
    head.scale_xy = spec.scales[h];
    head.cell_width = static_cast<float>(spec.width) / head.columns;
    head.cell_height = static_cast<float>(spec.height) / head.rows;
    const int most_bins = head.layout.coding == BoxCoding::kDistances ? kMaxBins : 1;
    require(head.bins >= 1 && head.bins <= most_bins, "a head of distances has 1 to 64 bins, and any other has 1");
    require(heads.extra.kind != ExtraKind::kAngle || head.layout.coding == BoxCoding::kDistances,
            "only a head of distances can have an angle");
    require(!tree || head.layout.has_objectness, "a class tree needs heads with objectness");
    bind_branches(head, h, tensors[h], spec.classes, heads.extra, dtype == DType::kFloat16 ? 2 : 4);
    const bool in_cells = head.layout.anchors_in_cells;
    for (int a = 0; a < head.anchors; ++a) {
      head.anchor[a][0] = *anchor++ * (in_cells ? head.cell_width : 1);
      head.anchor[a][1] = *anchor++ * (in_cells ? head.cell_height : 1);
    }
    const double boxes = heads.boxes + 1.0 * head.anchors * head.rows * head.columns;
    require(boxes < 1 << 30 && boxes * spec.classes < UINT32_MAX, "boxes * classes must be below 2^32");
    heads.boxes = static_cast<int32_t>(boxes);
  }
  return heads;
}

}  // namespace yolort
