// What both CPU losses do with a batch.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <future>
#include <vector>

#include "yolort/heads.h"

namespace yolort::cpu {

// A gradient is new memory, and faulting it in by small pages takes three times as long as all the rest.
inline void ask_for_huge_pages([[maybe_unused]] const HeadTensor& gradient, [[maybe_unused]] int batch) {
#ifdef MADV_HUGEPAGE  // only Linux has it
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(gradient.data);
  const uintptr_t first = (start + kHuge - 1) & -kHuge;
  const uintptr_t last =
      (start + sizeof(float) * batch * gradient.channels * gradient.rows * gradient.columns) & -kHuge;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

inline void clear(const HeadTensor& gradient, int image) {
  if (!gradient.data) return;
  float* first = static_cast<float*>(gradient.data) + image * gradient.image_stride;
  std::fill_n(first, int64_t{gradient.channels} * gradient.rows * gradient.columns, 0.f);
}

template <class Work>
void for_each_image(int batch, int threads, const Work& work) {
  threads = std::max(1, std::min(threads, batch));
  const auto share = [&](int first) {
    for (int image = first; image < batch; image += threads) work(image);
  };
  std::vector<std::future<void>> others;
  for (int first = 1; first < threads; ++first) others.push_back(std::async(std::launch::async, share, first));
  share(0);
  for (auto& other : others) other.get();
}

}  // namespace yolort::cpu
