// Workers that spin between the layers of a run, and sleep between runs.
#pragma once

#include <atomic>
#include <memory>

namespace eightfold {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  int threads() const { return threads_; }

  class Crew;

  // The workers, for one run. If another run has them, the caller does every task itself.
  class Lease {
   public:
    explicit Lease(ThreadPool& pool);
    Lease(const Lease&) = delete;
    ~Lease();

    // Calls body(task) once for each task below threads(), and waits for them all.
    template <class Body>
    void each(const Body& body) {
      run([](const void* self, int task) { (*static_cast<const Body*>(self))(task); }, &body);
    }

   private:
    void run(void (*call)(const void*, int), const void* body);

    int tasks_;
    Crew* crew_ = nullptr;
  };

 private:
  const int threads_;
  std::atomic<Crew*> crew_{nullptr};  // started by the first run in each process
};

}  // namespace eightfold
