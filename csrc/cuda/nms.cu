// One block for each image. It takes the best remaining chunk of candidates, sorts it, tests it against the boxes
// kept so far and resolves it warp by warp, until max_det boxes are kept or no candidate is left. Keys are unique,
// so the order in which atomics hand out places cannot change the result.
#include "common/candidates.h"
#include "cuda/launch.cuh"
#include "yolort/nms.h"

namespace yolort::cuda {
namespace {

constexpr int kChunk = 1024;  // also the number of threads
constexpr int kDigitBits = 11, kBins = 1 << kDigitBits;
constexpr int kBinsPerLane = kBins / kWarp;

struct Shared {
  Box boxes[kChunk];
  Key keys[kChunk];
  int labels[kChunk], indices[kChunk];
  unsigned histogram[kBins];
  unsigned survivors[kChunk / kWarp];
  unsigned gathered, cut_bin, above_cut;
};

// One pass over the image's keys in [lower, upper). Counts them, leaves them in shared.keys if they fit, and makes a
// histogram of their digit at `shift`.
__device__ __forceinline__ unsigned scan(const Heads& heads, Thresholds thresholds, Candidates candidates, Key lower,
                                         Key upper, int shift, Shared& shared) {
  for (int bin = threadIdx.x; bin < kBins; bin += kChunk) shared.histogram[bin] = 0;
  if (threadIdx.x == 0) shared.gathered = 0;
  __syncthreads();
  const Scorer scorer(heads, thresholds, blockIdx.x);
  for (int box = threadIdx.x; box < heads.boxes; box += kChunk) {
    const int64_t at = static_cast<int64_t>(blockIdx.x) * heads.boxes + box;
    const float best = candidates.best[at];
    if (!(best > 0) || key_of(best, box, 0, heads.classes) < lower) continue;
    scorer.for_each_key(box, best, candidates.records[at], [&](Key key) {
      if (key < lower || key >= upper) return;
      atomicAdd(&shared.histogram[(key - lower) >> shift], 1u);
      const unsigned place = atomicAdd(&shared.gathered, 1u);
      if (place < kChunk) shared.keys[place] = key;
    });
  }
  __syncthreads();
  return shared.gathered;
}

// Run by one warp: finds the highest bin at which the count from the top passes `room`.
__device__ __forceinline__ void find_cut(unsigned room, Shared& shared) {
  const int lane = threadIdx.x, top = kBins - 1 - lane * kBinsPerLane;
  unsigned own = 0;
  for (int i = 0; i < kBinsPerLane; ++i) own += shared.histogram[top - (i + lane) % kBinsPerLane];  // a bank each
  unsigned through = own;
  for (int step = 1; step < kWarp; step *= 2) {
    const unsigned earlier = __shfl_up_sync(kAllLanes, through, step);
    if (lane >= step) through += earlier;
  }
  unsigned above = through - own;
  if (above > room || through <= room) return;
  int bin = top;
  for (; above + shared.histogram[bin] <= room; --bin) above += shared.histogram[bin];
  shared.cut_bin = bin;
  shared.above_cut = above;
}

// Leaves the best keys below `bound` in shared.keys, lowers the bound to exclude them, and returns their number: all
// that are left, or by radix selection between half a chunk and a whole one.
__device__ __forceinline__ int take_chunk(const Heads& heads, Thresholds thresholds, Candidates candidates, Key& bound,
                                          Shared& shared) {
  constexpr int kTopShift = 64 - kDigitBits;
  Key lower = 0, upper = bound;
  unsigned taken = 0;
  for (int shift = kTopShift;;) {
    const unsigned found = scan(heads, thresholds, candidates, lower, upper, shift, shared);
    if (shift == kTopShift && found <= kChunk) {
      bound = lower;
      return found;
    }
    if (threadIdx.x < kWarp) find_cut(kChunk - taken, shared);
    __syncthreads();
    taken += shared.above_cut;
    lower += static_cast<Key>(shared.cut_bin) << shift;
    upper = smaller(upper, lower + (Key{1} << shift));
    if (taken >= kChunk / 2 || shift == 0) {
      lower = upper, upper = bound, shift = kTopShift;
    } else {
      shift = larger(shift - kDigitBits, 0);
    }
  }
}

// Bitonic sort of the first `count` keys, highest first. Returns this thread's.
__device__ __forceinline__ Key sorted_key(int count, Shared& shared) {
  const int thread = threadIdx.x;
  Key key = thread < count ? shared.keys[thread] : 0;
  for (int run = 2; run < 2 * count; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      Key other;
      if (gap < kWarp) {
        other = __shfl_xor_sync(kAllLanes, key, gap);
      } else {
        shared.keys[thread] = key;
        __syncthreads();
        other = shared.keys[thread ^ gap];
        __syncthreads();
      }
      const bool wants_higher = ((thread & run) == 0) == ((thread & gap) == 0);
      key = wants_higher == (key > other) ? key : other;
    }
  }
  return key;
}

// A rotated box is held as its reach, and only a rival whose reach meets that is read from the records.
template <bool kRotated>
__global__ void __launch_bounds__(kChunk, 1)
    nms_kernel(const __grid_constant__ Heads heads, Thresholds thresholds, Candidates candidates,
               const Geometry* geometries, Detections detections) {
  __shared__ Shared shared;
  const int image = blockIdx.x, thread = threadIdx.x, lane = thread % kWarp, warp = thread / kWarp;
  const int64_t first_row = static_cast<int64_t>(image) * detections.capacity;
  const int limit = smaller(static_cast<int>(settings_of(thresholds, image).max_det), detections.capacity);

  int kept = 0;  // kept boxes stay unclipped in the output until the end
  for (Key bound = ~Key{0}; bound != 0 && kept < limit;) {
    const int count = take_chunk(heads, thresholds, candidates, bound, shared);
    const Key key = sorted_key(count, shared);

    const Settings settings = settings_of(thresholds, image);
    const Record* records = candidates.records + static_cast<int64_t>(image) * heads.boxes;
    bool alive = thread < count;
    const int label = label_of(key, heads.classes), index = box_of(key, heads.classes);
    const auto gaussian_at = [&](int at) { return gaussian_of(rotated_box(records[at])); };
    Box box{};
    if (alive)
      box = kRotated ? reach_of(gaussian_at(index), settings.iou) : to_source(records[index].box, geometries[image]);
    shared.boxes[thread] = box;
    shared.labels[thread] = label;
    if (kRotated) shared.indices[thread] = index;
    const auto loses_to = [&](const Box* boxes, const int* labels, const int* indices, int64_t rival) {
      if (labels[rival] != label && !(settings.agnostic > 0)) return false;
      if (!kRotated) return suppresses(boxes[rival], box, settings);
      return meet(boxes[rival], box) && probiou(gaussian_at(indices[rival]), gaussian_at(index)) > settings.iou;
    };
    const auto loses_in_chunk = [&](int rival) { return loses_to(shared.boxes, shared.labels, shared.indices, rival); };
    for (int i = 0; alive && i < kept; ++i) {
      alive = !loses_to(detections.boxes, detections.classes, detections.indices, first_row + i);
    }
    __syncwarp();
    unsigned rivals = 0;  // the better lanes of this warp that would suppress this one
    for (int i = 0; alive && i < lane; ++i) {
      rivals |= static_cast<unsigned>(loses_in_chunk(warp * kWarp + i)) << i;
    }

    for (int turn = 0; turn * kWarp < count && kept < limit; ++turn) {
      if (warp == turn) {
        // Each pass settles at least one more lane, and most warps settle in two or three.
        unsigned survivors = __ballot_sync(kAllLanes, alive);
        for (unsigned before = 0; before != survivors;) {
          before = survivors;
          survivors = __ballot_sync(kAllLanes, alive && !(rivals & before));
        }
        const int row = kept + __popc(survivors & ((1u << lane) - 1));
        if (survivors >> lane & 1 && row < limit) {
          detections.boxes[first_row + row] = box;
          detections.scores[first_row + row] = score_of(key);
          detections.classes[first_row + row] = label;
          if (detections.indices) detections.indices[first_row + row] = index;
        }
        if (lane == 0) shared.survivors[turn] = survivors;
      }
      __syncthreads();
      unsigned survivors = shared.survivors[turn];
      kept = smaller(kept + __popc(survivors), limit);
      for (; warp > turn && alive && survivors; survivors &= survivors - 1) {
        alive = !loses_in_chunk(turn * kWarp + lowest_bit(survivors));
      }
    }
  }

  for (int row = thread; row < detections.capacity; row += kChunk) {
    Box& box = detections.boxes[first_row + row];
    if (row < kept && kRotated) {
      const Record& record =
          candidates.records[static_cast<int64_t>(image) * heads.boxes + detections.indices[first_row + row]];
      box = around(to_source(rotated_box(record), geometries[image]));
    } else {
      box = row < kept ? clipped(box, geometries[image]) : Box{};
    }
    if (row < kept) continue;
    detections.scores[first_row + row] = 0;
    detections.classes[first_row + row] = -1;
    if (detections.indices) detections.indices[first_row + row] = -1;
  }
  if (thread == 0) detections.counts[image] = kept;
}

}  // namespace

void nms(const Heads& heads, Thresholds thresholds, Candidates candidates, const Geometry* geometry,
         Detections detections, Stream stream) {
  const bool rotated = heads.extra.kind == ExtraKind::kAngle;
  require(!rotated || detections.indices || detections.capacity == 0 || heads.batch == 0,
          "NMS of rotated boxes needs indices");
  launch(rotated ? nms_kernel<true> : nms_kernel<false>, heads.batch, kChunk, stream, heads, thresholds, candidates,
         geometry, detections);
}

}  // namespace yolort::cuda
