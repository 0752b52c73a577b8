#include "yolort/aligned_loss.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "common/aligned_terms.h"
#include "cpu/loss_images.h"
#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

constexpr int kLanes = 16;

// `Distribution::mean`, to the bit, for one side of 16 boxes. `logits` is [bins, 16].
YOLORT_VECTORISED void means_of(const float* __restrict logits, int bins, float* __restrict means) {
  float shift[kLanes], sum[kLanes] = {}, moment[kLanes] = {};
  std::fill_n(shift, kLanes, -kLargestLogit);
  for (int bin = 0; bin < bins; ++bin) {
#pragma GCC unroll 1
    for (int i = 0; i < kLanes; ++i)
      shift[i] = larger(clamped(logits[bin * kLanes + i], -kLargestLogit, kLargestLogit), shift[i]);
  }
  for (int bin = 0; bin < bins; ++bin) {
#pragma GCC unroll 1
    for (int i = 0; i < kLanes; ++i) {
      const float power = exponential(clamped(logits[bin * kLanes + i], -kLargestLogit, kLargestLogit) - shift[i]);
      sum[i] += power;
      moment[i] += power * bin;
    }
  }
  for (int i = 0; i < kLanes; ++i) means[i] = moment[i] / sum[i];
}

// Decodes a box, and where its sides are distributions, the 16 boxes that it is one of.
void predict_around(const Heads& heads, const Alignment& alignment, int image, int box, char* is_predicted) {
  const Prediction asked = locate(heads, image, box);
  const Head& head = heads.head[asked.head];
  if (head.bins == 1) {
    is_predicted[box] = true;
    return alignment.predict(box);
  }
  const int first_cell = asked.cell / kLanes * kLanes, count = std::min(kLanes, cells(head) - first_cell);
  const auto prediction = [&](int i) { return Prediction{heads, image, asked.head, asked.anchor, first_cell + i}; };
  float logits[4 * kMaxBins * kLanes], means[4][kLanes];
  for (int i = 0; i < kLanes; ++i) {
    const Values values = prediction(std::min(i, count - 1)).branch(kBoxBranch);
    for (int entry = 0; entry < 4 * head.bins; ++entry) logits[entry * kLanes + i] = values[entry];
  }
  for (int side = 0; side < 4; ++side) means_of(logits + side * head.bins * kLanes, head.bins, means[side]);
  for (int i = 0; i < count; ++i) {
    const int one = box - asked.cell + first_cell + i;
    alignment.predict(one, prediction(i), {means[0][i], means[1][i], means[2][i], means[3][i]});
    is_predicted[one] = true;
  }
}

void assign(const Heads& heads, const AlignedLossProblem& problem, int image) {
  const Alignment alignment(heads, problem, image);
  Positive* positives = alignment.positives;
  std::fill_n(positives, heads.boxes, Positive{});
  std::fill_n(alignment.best, problem.truth_count, BestPositive{});
  std::vector<char> is_predicted(heads.boxes);  // only candidates are decoded
  for (int t = 0; t < problem.truth_count; ++t) {
    if (!alignment.is_box(t)) continue;
    const Box truth = box_of(alignment.truths[t], heads);
    std::priority_queue<Alignment::Key, std::vector<Alignment::Key>, std::greater<>> best;
    alignment.for_each_candidate(t, 0, 1, [&](int box) {
      if (!is_predicted[box]) predict_around(heads, alignment, image, box, is_predicted.data());
      const bool is_full = static_cast<int>(best.size()) == alignment.choices();
      const Alignment::Key to_beat = is_full ? best.top() : 0;
      if (alignment.key_of(box, t, alignment.overlap_bound(box, truth)) <= to_beat) return;
      const Alignment::Key key = alignment.key_of(box, t, alignment.overlap(box, t));
      if (key <= to_beat) return;
      if (is_full) best.pop();
      best.push(key);
    });
    for (; !best.empty(); best.pop()) {
      Positive& chosen = positives[Alignment::box_in(best.top())];
      ++chosen.claims;
      chosen.owner = t;
    }
  }
  for (int box = 0; box < heads.boxes; ++box) {
    if (!positives[box].claims) continue;
    const BestPositive own = alignment.settle(box);
    BestPositive& best = alignment.best[positives[box].owner];
    best = {std::max(best.key, own.key), std::max(best.overlap, own.overlap), 0};
  }
  double targets = 0;
  for (int box = 0; box < heads.boxes; ++box) targets += positives[box].claims ? alignment.set_target(box) : 0;
  alignment.target_sums[image] = targets;
  TruthCounts& counts = problem.counts[image] = {};
  for (int t = 0; t < problem.truth_count; ++t) {
    counts.lost += alignment.outcome(t).lost;
    counts.invalid += alignment.outcome(t).invalid;
  }
}

// The sum of `count` logits' losses against a target of 0. Each is replaced by its gradient, times `slope`.
YOLORT_VECTORISED float background_run(float* __restrict logits, int count, float slope) {
  float sums[kLanes] = {};
  for (int first = 0; first < count; first += kLanes) {
#pragma GCC unroll 1  // unrolled, it would not be vectorised
    for (int i = 0; i < kLanes; ++i) {
      const float logit = clamped(logits[first + i], -kLargestLogit, kLargestLogit);
      sums[i] += first + i < count ? softplus(logit) : 0;
      const float power = exponential(-fabsf(logit));  // the one that softplus takes, so the logistic needs no other
      logits[first + i] = (logit > 0 ? 1 : power) / (1 + power) * slope;
    }
  }
  float sum = 0;
  for (float lane : sums) sum += lane;
  return sum;
}

template <class T>
void copy_run(const T* __restrict from, int64_t from_stride, int count, float* __restrict to, int64_t to_stride) {
  if (from_stride == 1 && to_stride == 1) {  // apart, so that it is vectorised
    for (int i = 0; i < count; ++i) to[i] = to_float(from[i]);
    return;
  }
  for (int i = 0; i < count; ++i) to[i * to_stride] = to_float(from[i * from_stride]);
}

// The gates of one anchor's boxes. They are copied together first, since in a head they come in short runs.
template <class T>
double background(const Head& head, const T* logits, const AlignedBox& first, const HeadTensor& to) {
  constexpr int kValues = 4096, kSlack = 16;
  const BranchTensor& from = head.branch[kBoxBranch];
  const bool by_cell = from.channel_stride == 1 && first.gates() > 1;
  const int runs = by_cell ? cells(head) : first.gates(), length = by_cell ? first.gates() : cells(head);
  const auto strides = [&](const auto& tensor) {
    return by_cell ? std::pair(tensor.cell_stride, tensor.channel_stride)
                   : std::pair(tensor.channel_stride, tensor.cell_stride);
  };
  const auto [from_run, from_value] = strides(from);
  const auto [to_run, to_value] = strides(to);
  logits += first.first_gate() * from.channel_stride;
  float* gradient = first.gradient(first.first_gate());
  const int at_once = std::max(kValues / length, 1);
  std::vector<float> values(at_once * length + kSlack);
  double sum = 0;
  for (int start = 0; start < runs; start += at_once) {
    const int count = std::min(at_once, runs - start);
    for (int run = 0; run < count; ++run) {
      copy_run(logits + (start + run) * from_run, from_value, length, &values[run * length], 1);
    }
    sum += background_run(values.data(), count * length, first.gate_slope());
    for (int run = 0; gradient && run < count; ++run) {
      copy_run(&values[run * length], 1, length, gradient + (start + run) * to_run, to_value);
    }
  }
  return sum;
}

void image_loss(const Heads& heads, const AlignedLossProblem& problem, int image) {
  const Alignment alignment(heads, problem, image);
  const float normaliser = alignment.normaliser();
  double box_sum = 0, object_sum = 0, class_sum = 0;
  const auto add = [&](const LossTerms& terms) {
    box_sum += terms.box, object_sum += terms.objectness, class_sum += terms.classes;
  };
  for (int h = 0; h < heads.count; ++h) {
    const Head& head = heads.head[h];
    const HeadTensor& gradient = problem.gradient[h];
    clear(gradient, image);
    for (int anchor = 0; anchor < head.anchors; ++anchor) {
      const Prediction prediction{heads, image, h, anchor, 0};
      const AlignedBox first(heads, problem, prediction, normaliser);
      const Values values = prediction.branch(kBoxBranch);
      add(first.as_gate_term(values.half ? background(head, static_cast<const Half*>(values.data), first, gradient)
                                         : background(head, static_cast<const float*>(values.data), first, gradient)));
    }
  }
  for (int box = 0; box < heads.boxes; ++box) {
    if (!(alignment.positives[box].target > 0)) continue;
    const Prediction prediction = locate(heads, image, box);
    add(AlignedBox(heads, problem, prediction, normaliser).positive_terms(alignment, alignment.positives[box]));
  }
  problem.terms[image] = {static_cast<float>(box_sum * normaliser), static_cast<float>(object_sum * normaliser),
                          static_cast<float>(class_sum * normaliser)};
}

}  // namespace

void aligned_loss(const Heads& heads, const AlignedLossProblem& problem, int threads) {
  for (int h = 0; h < heads.count; ++h) ask_for_huge_pages(problem.gradient[h], heads.batch);
  for_each_image(heads.batch, threads, [&](int image) { assign(heads, problem, image); });
  for_each_image(heads.batch, threads, [&](int image) { image_loss(heads, problem, image); });
}

}  // namespace yolort::cpu
