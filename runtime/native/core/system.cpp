#include "system.h"

#include <atomic>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#endif

namespace eightfold {
namespace {

#ifdef _WIN32
// In UTF-8, as the path beside it is. The standard library's is in the user's code page.
std::string message_for(int code) {
  wchar_t wide[256];
  char text[3 * 256];
  const DWORD flags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  int length = FormatMessageW(flags, nullptr, code, 0, wide, 256, nullptr);
  while (length > 0 && (wide[length - 1] == L' ' || wide[length - 1] == L'.')) --length;
  return std::string(
      text, WideCharToMultiByte(CP_UTF8, 0, wide, length, text, sizeof text, nullptr, nullptr));
}
#else
std::string message_for(int code) { return std::system_category().message(code); }
#endif

[[noreturn]] void cannot_open(int code) {
  throw std::runtime_error("it cannot be opened: " + message_for(code));
}

}  // namespace

#ifdef _WIN32

void* reserve_pages(size_t size) {
  void* pages = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!pages) throw std::bad_alloc();
  return pages;
}

void free_pages(void* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

int fork_count() { return 0; }

MappedFile::MappedFile(const char* utf8_path) {
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, utf8_path, -1, nullptr, 0);
  if (length == 0) cannot_open(int(GetLastError()));
  std::wstring path(length, L'\0');
  MultiByteToWideChar(CP_UTF8, 0, utf8_path, -1, path.data(), length);
  const HANDLE file = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                                  nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (file == INVALID_HANDLE_VALUE) cannot_open(int(GetLastError()));
  LARGE_INTEGER size{};
  DWORD error = GetFileSizeEx(file, &size) ? 0 : GetLastError();
  size_ = size_t(size.QuadPart);
  if (size_ > 0) {
    const HANDLE mapping = CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
    if (mapping) data_ = static_cast<uint8_t*>(MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0));
    if (!data_) error = GetLastError();
    if (mapping) CloseHandle(mapping);
  }
  CloseHandle(file);
  if (error) cannot_open(int(error));
}

MappedFile::~MappedFile() {
  if (data_) UnmapViewOfFile(data_);
}

// Unlocking pages that are not locked takes them out of the working set.
void MappedFile::release(const void* from, size_t size) const {
  VirtualUnlock(const_cast<void*>(from), size);
}

#else

void* reserve_pages(size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(pages, size, MADV_HUGEPAGE);  // only advice: it may be refused
#endif
  return pages;
}

void free_pages(void* pages, size_t size) { munmap(pages, size); }

int fork_count() {
  static std::atomic<int> forks{0};
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

MappedFile::MappedFile(const char* utf8_path) {
#ifdef MAP_POPULATE
  constexpr int kFlags = MAP_PRIVATE | MAP_POPULATE;
#else
  constexpr int kFlags = MAP_PRIVATE;
#endif
  const int file = open(utf8_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would wait
  if (file < 0) cannot_open(errno);
  struct stat status{};
  int error = fstat(file, &status) != 0 ? errno : S_ISDIR(status.st_mode) ? EISDIR : 0;
  size_ = size_t(status.st_size);
  if (!error && size_ > 0) {
    void* pages = mmap(nullptr, size_, PROT_READ, kFlags, file, 0);
    pages == MAP_FAILED ? void(error = errno) : void(data_ = static_cast<uint8_t*>(pages));
  }
  close(file);
  if (error) cannot_open(error);
}

MappedFile::~MappedFile() {
  if (data_) munmap(data_, size_);
}

void MappedFile::release(const void* from, size_t size) const {
  const size_t page = size_t(sysconf(_SC_PAGESIZE));
  const size_t start = static_cast<const uint8_t*>(from) - data_;
  const size_t begin = start / page * page, end = (start + size) / page * page;
  if (begin < end) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

#endif

}  // namespace eightfold
