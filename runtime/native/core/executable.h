// A program made ready for one instruction set and one number of threads.
#pragma once

#include <array>

#include "arena.h"
#include "thread_pool.h"

namespace eightfold {

// What went wrong in the layer that `run` returns.
constexpr char kOutOfRange[] =
    "an index lies outside its table, or a whole number outside 32 bits. Check the inputs.";

class Executable {
 public:
  // Throws std::invalid_argument, naming the node, if anything in the program does not fit.
  Executable(Program program, const Kernels& kernels, std::shared_ptr<ThreadPool> pool,
             std::shared_ptr<SharedWeights> shared = {}, const AfterPacking& after_packing = {});
  ~Executable();

  // Reserves the memory of a run and starts the threads, which the first run would otherwise do.
  void prepare() const;

  // Any number of threads may call this at once. `seconds`, if given, gains the time of each layer.
  // Returns null, or a layer that met a number out of its range, such as an index past a table.
  [[nodiscard]] const Layer* run(const void* const* inputs, void* const* outputs,
                                 double* seconds = nullptr) const;

  const Program& program() const { return program_; }  // its nodes are gone
  const std::vector<Layer>& layers() const { return layers_; }

 private:
  struct Workspace;

  std::unique_ptr<Workspace> take_workspace() const;
  void put_back(std::unique_ptr<Workspace> workspace) const;
  void run_calls(Workspace& workspace, const Stage& stage, int thread, int image,
                 double* seconds) const noexcept;
  void run_stage(Workspace& workspace, ThreadPool::Lease& workers, const Stage& stage, Range images,
                 double* seconds) const;

  Program program_;
  Constants constants_;
  std::shared_ptr<SharedWeights> shared_;
  std::vector<const float*> values_;  // by tensor
  std::vector<Layer> layers_;
  std::vector<Stage> stages_;
  Arena arena_;
  std::shared_ptr<ThreadPool> pool_;
  // No lock guards these, since a fork could leave one held.
  mutable std::array<std::atomic<Workspace*>, 16> idle_{};
};

// The multiply-adds a second of the convolution kernel on one core, with all its data in the cache.
double measure_roofline(const Kernels& kernels);

}  // namespace eightfold
