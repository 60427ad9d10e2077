// Every call to the operating system, but for threads and the detection of instruction sets.
#pragma once

#include <cstddef>
#include <cstdint>

namespace eightfold {

// Zeroed pages, huge ones where the system has them. Throws std::bad_alloc.
void* reserve_pages(size_t size);
void free_pages(void* pages, size_t size);

// It differs between a process and a child that was forked from it after the first call.
int fork_count();

// A whole file, read-only.
class MappedFile {
 public:
  explicit MappedFile(const char* utf8_path);  // throws std::runtime_error
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  const uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  // These bytes stop counting as the process's memory, until they are read again.
  void release(const void* from, size_t size) const;

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace eightfold
