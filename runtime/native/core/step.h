// A node made ready to run: validated, with its weights packed for one instruction set.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "memory.h"
#include "program.h"
#include "shared.h"

namespace eightfold {

struct Range {
  int begin, end;
  int size() const { return end - begin; }
};

// One image of a tensor, or just its rows from `first_row` on.
struct View : Tensor {
  uint8_t* data = nullptr;
  int first_row = 0;

  uint8_t* row(int y) const { return data + (y - first_row) * row_bytes(); }
};

class Step;

// One thread's share of a step. It must write nothing outside these rows and blocks.
struct Task {
  const View* inputs;
  View output;
  Range rows;
  Range blocks;
  uint8_t* scratch;                  // the thread's own, aligned to a cache line
  std::atomic<const Step*>* failed;  // a step notes itself here if a number is out of range
};

class Step {
 public:
  virtual ~Step() = default;
  virtual void run(const Task& task) const noexcept = 0;

  // The rows of the first input that these output rows read. Only asked if `streams` is set, and
  // never for no rows.
  virtual Range rows_read(Range rows) const { return rows; }

  int64_t cost() const { return macs / macs_at_once + effort; }

  std::string kernel;    // the name that profiles show
  int64_t macs = 0;      // for one image
  int64_t effort = 0;    // its other work, counted in multiply-adds
  int macs_at_once = 1;  // so many of its own cost as much as one of those
  int64_t weight_bytes = 0;
  int64_t stray_bytes = 0;  // it may read, and ignore, so far past any buffer, unseen by sanitizers
  int64_t scratch_bytes = 0;
  int blocks = 1;  // groups of output channels that threads can compute apart
  int pieces = 0;  // if not 0, a task's `rows` count these parts of its work. Needs `whole_batch`
  int row_granule = 1;       // it is most efficient on multiples of this many rows
  bool streams = false;      // it can run on a few rows of its first input at a time
  bool whole_batch = false;  // it runs once, and sees the images as one tall one
};

// What a step is made from. A maker checks every size that its kernels rely on.
struct Setup {
  const Node& node;
  const Node* addition;  // an "add" fused into a "conv", which has its other operand as input 1
  std::vector<Tensor> inputs;
  Tensor output;
  const Kernels& kernels;
  Constants& constants;
  SharedWeights* shared;  // or null

  // The same for each node that has these very weights, or 0 if they are not to be shared.
  int serial() const {
    return shared && node.fields.count("serial") ? node.integer("serial", 0, INT32_MAX) : 0;
  }

  void require(bool condition, const char* what) const { node.require(condition, what); }

  // Requires this many uint8 inputs and a uint8 output, all with the same number of images.
  void require_codes(size_t count) const {
    require(inputs.size() == count && output.type == Type::kUint8, "other inputs or output");
    for (const Tensor& input : inputs) {
      require(input.type == Type::kUint8 && input.images == output.images, "uint8 inputs");
    }
  }

  // The same, but each may be uint8 or int32.
  void require_any_codes(size_t count) const {
    const auto fits = [&](const Tensor& t) {
      return (t.type == Type::kUint8 || t.type == Type::kInt32) && t.images == output.images;
    };
    require(inputs.size() == count && fits(output), "other inputs or output");
    require(std::all_of(inputs.begin(), inputs.end(), fits), "uint8 or int32 inputs");
  }

  // The same, but all of one type.
  void require_like_codes(size_t count) const {
    require_any_codes(count);
    for (const Tensor& input : inputs) require(input.type == output.type, "one integer type");
  }
};

template <class Kind>
std::unique_ptr<Step> make(const Setup& setup) {
  return std::make_unique<Kind>(setup);
}

// Looks the node's kind up in ops/registry.cpp.
std::unique_ptr<Step> make_step(const Setup& setup);

}  // namespace eightfold
