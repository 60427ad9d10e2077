#include "memory.h"

#include <algorithm>
#include <utility>

#include "system.h"

#ifdef EIGHTFOLD_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace eightfold {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// A block that is far smaller than a huge page would waste most of it.
size_t alignment_for(size_t size) { return size >= kHugePage / 8 ? kHugePage : kCacheLine; }

size_t allocated_for(size_t size) {
  return round_up(size, alignment_for(size)) + alignment_for(size);
}

}  // namespace

Block::Block(size_t size) : allocation_(reserve_pages(allocated_for(size))), size_(size) {
  const auto address = reinterpret_cast<uintptr_t>(allocation_);
  data_ = static_cast<uint8_t*>(allocation_) + (round_up(address, alignment_for(size)) - address);
  ASAN_POISON_MEMORY_REGION(allocation_, allocated_for(size));
}

Block::Block(Block&& other) noexcept
    : allocation_(std::exchange(other.allocation_, nullptr)),
      data_(other.data_),
      size_(other.size_) {}

Block::~Block() {
  if (!allocation_) return;
  ASAN_UNPOISON_MEMORY_REGION(allocation_, allocated_for(size_));
  free_pages(allocation_, allocated_for(size_));
}

uint8_t* Block::open(size_t offset, [[maybe_unused]] size_t size) const {
  ASAN_UNPOISON_MEMORY_REGION(data_ + offset, size);
  return data_ + offset;
}

void* Constants::allocate_bytes(size_t size) {
  constexpr size_t kFirstBlock = size_t{128} << 10, kLaterBlocks = size_t{64} << 20;
  if (blocks_.empty() || used_ + size > blocks_.back().size()) {
    blocks_.emplace_back(std::max(size, blocks_.empty() ? kFirstBlock : kLaterBlocks));
    used_ = 0;
  }
  void* found = blocks_.back().open(used_, size);
  used_ += round_up(size, kCacheLine) + kGuardBytes;
  return found;
}

}  // namespace eightfold
