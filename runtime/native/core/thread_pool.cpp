#include "thread_pool.h"

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <vector>

#include "memory.h"
#include "system.h"

namespace eightfold {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge uneven layers and back-to-back runs; waking a sleeper takes about 50 us.
constexpr auto kSpinTime = std::chrono::microseconds(300);

// Whether `ready` came true within kSpinTime.
template <class Ready>
bool spin_until(Ready ready) {
  const auto briefly = [&] {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    return false;
  };
  if (briefly()) return true;
  for (const auto deadline = Clock::now() + kSpinTime; Clock::now() < deadline;) {
    if (briefly()) return true;
    std::this_thread::yield();  // the thread that we wait for may need this core
  }
  return false;
}

}  // namespace

// Each thread starts with its own task, whose data is in its cache, and then takes any that is
// left. So a worker that is asleep, or has lost its core, holds nothing up.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : claims_(threads) {}

  ~Crew() {
    stopping_ = true;
    wake();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(void (*call)(const void*, int), const void* body) {
    if (!started_) start();
    call_ = call;
    body_ = body;
    unfinished_.store(int(claims_.size()), std::memory_order_relaxed);
    const uint64_t round = ++round_;
    if (sleepers_ > 0) wake();
    work(0, round);
    const auto finished = [&] { return unfinished_ == 0; };
    if (!spin_until(finished)) sleep_until(finished);
  }

  const int born_at_fork = fork_count();
  std::atomic<bool> leased{false};

 private:
  struct alignas(kCacheLine) Claim {
    std::atomic<uint64_t> round{0};
  };

  void start() {
    started_ = true;
    try {
      for (size_t i = 1; i < claims_.size(); ++i) workers_.emplace_back([this, i] { serve(i); });
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist take the others' tasks.
    }
  }

  void serve(size_t own) {
    for (uint64_t seen = 0; !stopping_;) {
      const auto called = [&] { return round_ != seen || stopping_; };
      if (!spin_until(called)) sleep_until(called);
      if (const uint64_t round = round_; round != seen) work(own, seen = round);
    }
  }

  void work(size_t own, uint64_t round) {
    for (size_t i = 0; i < claims_.size(); ++i) {
      const size_t task = (own + i) % claims_.size();
      uint64_t before = round - 1;
      auto& claim = claims_[task].round;
      if (claim != before || !claim.compare_exchange_strong(before, round)) continue;
      call_(body_, int(task));
      if (--unfinished_ == 0 && own != 0 && sleepers_ > 0) wake();
    }
  }

  template <class Ready>
  void sleep_until(Ready ready) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    alarm_.wait(lock, ready);
    --sleepers_;
  }

  void wake() {
    {
      const std::lock_guard lock(mutex_);
    }
    alarm_.notify_all();
  }

  std::vector<Claim> claims_;
  std::vector<std::thread> workers_;
  bool started_ = false;
  std::mutex mutex_;
  std::condition_variable alarm_;
  alignas(kCacheLine) std::atomic<uint64_t> round_{0};
  void (*call_)(const void*, int) = nullptr;
  const void* body_ = nullptr;
  std::atomic<bool> stopping_{false};
  std::atomic<int> sleepers_{0};
  alignas(kCacheLine) std::atomic<int> unfinished_{0};
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  if (threads < 1 || threads > 1024) throw std::invalid_argument("threads must be from 1 to 1024");
}

// A crew from before a fork has no threads here, and its lock may be held: it is never touched.
ThreadPool::~ThreadPool() {
  if (Crew* crew = crew_; crew && crew->born_at_fork == fork_count()) delete crew;
}

ThreadPool::Lease::Lease(ThreadPool& pool) : tasks_(pool.threads_) {
  if (tasks_ == 1) return;
  Crew* crew = pool.crew_;
  if (!crew || crew->born_at_fork != fork_count()) {
    auto fresh = std::make_unique<Crew>(tasks_);
    if (pool.crew_.compare_exchange_strong(crew, fresh.get())) crew = fresh.release();
  }
  if (!crew->leased.exchange(true)) crew_ = crew;
}

ThreadPool::Lease::~Lease() {
  if (crew_) crew_->leased = false;
}

void ThreadPool::Lease::run(void (*call)(const void*, int), const void* body) {
  if (crew_) return crew_->run(call, body);
  for (int task = 0; task < tasks_; ++task) call(body, task);
}

}  // namespace eightfold
