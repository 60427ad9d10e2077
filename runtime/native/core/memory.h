// Large aligned blocks, on huge pages where the system has them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#if defined(__SANITIZE_ADDRESS__)
#define EIGHTFOLD_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define EIGHTFOLD_ASAN 1
#endif
#endif

namespace eightfold {

constexpr int kCacheLine = 64;

// Under AddressSanitizer, buffers that would share a block are kept apart by forbidden bytes.
#ifdef EIGHTFOLD_ASAN
constexpr int kGuardBytes = 256;
#else
constexpr int kGuardBytes = 0;
#endif

template <class T>
constexpr T divide_up(T value, int64_t by) {
  return T((value + by - 1) / by);
}

template <class T>
constexpr T round_up(T value, int64_t to) {
  return T(divide_up(value, to) * to);
}

// Zeroed memory. Pages that are never touched cost nothing.
class Block {
 public:
  explicit Block(size_t size);
  Block(Block&& other) noexcept;
  Block& operator=(Block&&) = delete;
  ~Block();

  // The bytes at `offset`, which the sanitizer then allows.
  uint8_t* open(size_t offset, size_t size) const;
  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  void* allocation_;
  uint8_t* data_;
  size_t size_;
};

// Holds an executable's weights one after another, in the order in which they are used.
class Constants {
 public:
  // Zeroed, and aligned to a cache line.
  template <class T>
  T* allocate(size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

  // A copy, with zeros after it so that its last vector can be loaded whole.
  template <class T>
  const T* copy(const T* values, size_t count) {
    T* kept = allocate<T>(count + kCacheLine / sizeof(T));
    std::memcpy(kept, values, count * sizeof(T));
    return kept;
  }

  template <class T>
  const T* copy(const std::vector<T>& values) {
    return copy(values.data(), values.size());
  }

 private:
  void* allocate_bytes(size_t size);

  std::vector<Block> blocks_;
  size_t used_ = 0;
};

}  // namespace eightfold
