#include "yolort/region_loss.h"

#include <algorithm>
#include <vector>

#include "common/loss_terms.h"
#include "cpu/loss_images.h"
#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

TruthCounts assign(const Heads& heads, const Assignment& assignment, int image, int truth_count) {
  std::fill_n(assignment.owners, heads.boxes, Assignment::kNobody);
  std::fill_n(assignment.claimed, truth_count, -1);
  const auto claim = [&](int box, int round, int t) {
    assignment.owners[box] = std::min(assignment.owners[box], assignment.claim_of(round, t));
  };
  for (int round = 0; round < assignment.rounds(); ++round) {
    for (int t = 0; t < truth_count; ++t) {
      if (assignment.is_waiting(t)) claim(assignment.claimed[t] = assignment.choice(t, round), round, t);
    }
  }
  for (int t = 0; t < truth_count; ++t) {
    assignment.for_each_extra(t, [&](int box) { claim(box, Assignment::kExtraRound, t); });
    if (kind_of(assignment.truths[t], heads) != TruthKind::kImageLabel) continue;
    unsigned long long bid = 0;
    for (int box = 0; box < heads.boxes; ++box) {
      bid = std::max(bid, label_bid(heads, image, box, assignment.truths[t].label));
    }
    claim(assignment.claimed[t] = ~static_cast<uint32_t>(bid), Assignment::kLabelRound, t);
  }
  TruthCounts counts{};
  for (int t = 0; t < truth_count; ++t) {
    const TruthCounts one = assignment.outcome(t);
    counts = {counts.moved + one.moved, counts.lost + one.lost, counts.invalid + one.invalid};
  }
  return counts;
}

// A run of one anchor's boxes, a quantity to an array.
struct Tile {
  static constexpr int kSize = 256;
  float logit[5][kSize];  // 2 and 3 as log_size
  int column[kSize], row[kSize];
  float loss[kSize], slope[kSize];
};

// The background term of every box in the tile, with the ignore rule.
YOLORT_VECTORISED void background_terms(const Head head, int anchor, const LossParams params,
                                        const std::vector<Box>& truths, int count, Tile& tile) {
  float left[Tile::kSize], top[Tile::kSize], right[Tile::kSize], bottom[Tile::kSize], best[Tile::kSize];
  for (int i = 0; i < count; ++i) {
    const Box box = predicted_box(head, anchor, tile.column[i], tile.row[i], tile.logit[0][i], tile.logit[1][i],
                                  tile.logit[2][i], tile.logit[3][i]);
    left[i] = box.left, top[i] = box.top, right[i] = box.right, bottom[i] = box.bottom, best[i] = 0;
  }
  for (const Box truth : truths) {
    for (int i = 0; i < count; ++i) best[i] = larger(iou(Box{left[i], top[i], right[i], bottom[i]}, truth), best[i]);
  }
  for (int i = 0; i < count; ++i) {
    const Term term = background_term(params, tile.logit[kObjectness][i]);
    const float counted = is_ignored(params, best[i]) ? 0 : 1;
    tile.loss[i] = term.loss * counted, tile.slope[i] = term.slope * counted;
  }
}

void image_loss(const Heads& heads, const LossProblem& problem, int image) {
  const LossParams& params = problem.params;
  const Assignment assignment(heads, problem, image);
  problem.counts[image] = assign(heads, assignment, image, problem.truth_count);
  const Background background(heads, problem, assignment);
  double box_sum = 0, object_sum = 0, class_sum = 0;
  Tile tile;
  for (int h = 0; h < heads.count; ++h) {
    const Head& head = heads.head[h];
    clear(problem.gradient[h], image);
    std::vector<Box> visible;
    for (int t = 0; t < problem.truth_count; ++t) {
      if (is_visible(heads, params, assignment, t, h)) visible.push_back(box_of(assignment.truths[t], heads));
    }
    for (int anchor = 0; anchor < head.anchors; ++anchor) {
      for (int first = 0; first < cells(head); first += Tile::kSize) {
        const int count = std::min(Tile::kSize, cells(head) - first);
        for (int i = 0; i < count; ++i) {
          const Logits logits(heads, {heads, image, h, anchor, first + i});
          for (int entry : {0, 1, 4}) tile.logit[entry][i] = logits[entry];
          for (int entry : {2, 3}) tile.logit[entry][i] = log_size(logits[entry], logits.coding);
          tile.column[i] = (first + i) % head.columns, tile.row[i] = (first + i) / head.columns;
        }
        background_terms(head, anchor, params, visible, count, tile);
        for (int i = 0; i < count; ++i) {
          const int box = head.first_box + anchor * cells(head) + first + i;
          const Logits logits(heads, {heads, image, h, anchor, first + i});
          const Gradient gradient(heads, problem, image, logits.values);
          if (assignment.owners[box] != Assignment::kNobody) {
            const LossTerms terms = AssignedBox(heads, problem, assignment, logits, gradient, box).terms();
            box_sum += terms.box, object_sum += terms.objectness, class_sum += terms.classes;
            continue;
          }
          object_sum += tile.loss[i] * background.weight;
          gradient.set(logits, 4, tile.slope[i] * background.weight);
          if (background.prior) box_sum += add_prior(params, logits, gradient);
        }
      }
    }
  }
  problem.terms[image] = {static_cast<float>(box_sum), static_cast<float>(object_sum), static_cast<float>(class_sum)};
}

}  // namespace

void region_loss(const Heads& heads, const LossProblem& problem, int threads) {
  for (int h = 0; h < heads.count; ++h) ask_for_huge_pages(problem.gradient[h], heads.batch);
  for_each_image(heads.batch, threads, [&](int image) { image_loss(heads, problem, image); });
}

}  // namespace yolort::cpu
