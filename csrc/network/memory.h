// Zeroed, aligned memory that lives as long as its owner. It lies in huge pages, so that weights stream with few
// misses.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace yolort::network {

class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory();

  char* allocate(size_t bytes);

 private:
  std::vector<std::pair<void*, size_t>> blocks_;
  char* next_ = nullptr;
  size_t left_ = 0;
};

}  // namespace yolort::network
