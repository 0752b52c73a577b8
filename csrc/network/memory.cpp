#include "network/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

#include "yolort/network.h"

namespace yolort::network {
namespace {

constexpr size_t kCacheLine = 64;

}  // namespace

#ifdef __SANITIZE_ADDRESS__

// One allocation each, so that the sanitizer knows its bounds.
char* Memory::allocate(size_t bytes) {
  bytes = rounded_up(bytes + 1, kCacheLine);
  blocks_.emplace_back(std::aligned_alloc(kCacheLine, bytes), bytes);
  return static_cast<char*>(std::memset(blocks_.back().first, 0, bytes));
}

Memory::~Memory() {
  for (const auto& block : blocks_) std::free(block.first);
}

#else

char* Memory::allocate(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  bytes = rounded_up(bytes, kCacheLine);
  if (bytes > left_) {
    // Each block ends in a huge page that is partly unused, so blocks grow. Their untouched pages cost nothing.
    const size_t wanted = std::max(bytes, std::min(blocks_.size() * 4, size_t{32}) * kHugePage);
    const size_t size = rounded_up(wanted, kHugePage), mapped = size + kHugePage;
    void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    blocks_.emplace_back(block, mapped);
    next_ = reinterpret_cast<char*>(rounded_up<uintptr_t>(reinterpret_cast<uintptr_t>(block), kHugePage));
    left_ = size;
#ifdef MADV_HUGEPAGE  // only Linux has it
    // A huge page is resident whole, so the last one of a large block must be at least half full.
    madvise(next_, std::clamp(wanted + kHugePage / 2, kHugePage, size), MADV_HUGEPAGE);
#endif
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

Memory::~Memory() {
  for (const auto& [block, size] : blocks_) munmap(block, size);
}

#endif

}  // namespace yolort::network
