// Files on the host, through Arm semihosting: a debugger or an emulator answers a breakpoint.

#ifndef SEMIHOSTING_H
#define SEMIHOSTING_H

#include <stdint.h>

enum { HOST_READ = 1, HOST_WRITE = 5 };  // "rb" and "wb"
enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT_EXTENDED = 0x20 };

static inline int32_t host_call(int32_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
  const uintptr_t arguments[] = {a, b, c};
  register int32_t r0 __asm__("r0") = operation;
  register const uintptr_t* r1 __asm__("r1") = arguments;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static inline int32_t host_open(const char* name, uintptr_t mode) {
  uintptr_t length = 0;
  while (name[length]) ++length;
  return host_call(SYS_OPEN, (uintptr_t)name, mode, length);
}

// These two return the number of bytes that were moved.
static inline int32_t host_read(int32_t file, void* data, int32_t size) {
  return size - host_call(SYS_READ, (uintptr_t)file, (uintptr_t)data, (uintptr_t)size);
}

static inline int32_t host_write(int32_t file, const void* data, int32_t size) {
  return size - host_call(SYS_WRITE, (uintptr_t)file, (uintptr_t)data, (uintptr_t)size);
}

static inline void host_exit(int status) {
  const uintptr_t application_exit = 0x20026;
  host_call(SYS_EXIT_EXTENDED, application_exit, (uintptr_t)status, 0);
}

#endif
