// Steps on lines of floats. A line has "length" elements, "step" apart, and the walk gives its
// first.
#include "../kernels/floats.h"
#include "float_step.h"

namespace eightfold {
namespace {

class LineStep : public FloatStep {
 protected:
  explicit LineStep(const Setup& setup)
      : FloatStep(setup, 1),
        length_(setup.node.integer("length", 1, kMostBytes / 8)),
        step_(setup.node.integer("step", INT32_MIN, INT32_MAX)),
        walk_(setup, 0, (length_ - 1) * step_) {
    setup.require(walk_.count() <= count_, "an output for each line");
    effort = walk_.count() * length_ * kCostOfAnElement;
  }

  const int64_t length_, step_;
  const Walk walk_;
};

// In 16 lanes, on every CPU.
template <class Combine>
float fold(const float* line, int64_t length, Combine combine) {
  using Lanes = Vectors<16>::Float;
  Lanes parts[4];
  std::memcpy(parts, line, sizeof parts);
  int64_t i = 16;
  for (; i + 16 <= length; i += 16) {
    for (int v = 0; v < 4; ++v) parts[v] = combine(parts[v], load<Lanes>(line + i + 4 * v));
  }
  const Lanes all = combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
  float result = across_lanes<float>(all, combine);
  for (; i < length; ++i) result = combine(result, line[i]);
  return result;
}

// Combines each line with a "function" of two operands, or finds its first highest ("argmax").
class Reduce : public LineStep {
 public:
  explicit Reduce(const Setup& setup) : LineStep(setup) {
    const std::string name = setup.node.text("function");
    if (name != "argmax") function_ = &function_named(setup, name);
    setup.require(walk_.count() == count_ && (!function_ || function_->arity == 2),
                  "a line for each output, and a function of two operands");
    adds_ = name == "add";
    folds_ = step_ == 1 && length_ >= 32 && (adds_ || name == "max");
    piece_ = folds_ ? 1 : kPiece;
    pieces = divide_up(count_, piece_);
    scratch_bytes = 4 * kPiece * sizeof(float);
    kernel = function_ ? "float reduce" : "float argmax";
  }

  void run(const Task& task) const noexcept override {
    for (int piece = task.rows.begin; piece < task.rows.end; ++piece) {
      const int first = piece * piece_, count = std::min(piece_, count_ - first);
      if (!folds_) {
        across_lines(task, first, count);
        continue;
      }
      const float* line = input_of(task, 0) + walk_.place(first);
      output_of(task)[first] =
          adds_ ? fold(line, length_, [](auto a, auto b) { return a + b; })
                : fold(line, length_, [](auto a, auto b) { return higher_or_nan(a, b); });
    }
  }

 private:
  static constexpr int kPiece = 512, kRun = 256;

  // Lines lie in the lanes. Long ones are combined in runs, so that a sum's error stays small.
  void across_lines(const Task& task, int first, int count) const {
    float *total = scratch_of(task), *part = total + kPiece, *spare = part + kPiece;
    auto* places = reinterpret_cast<int32_t*>(spare + kPiece);
    const auto combine = [&](float* into, const float* other) {
      const float* operands[] = {into, other};
      if (!function_->apply(operands, into, count)) task.failed->store(this);
    };
    std::fill_n(places, count, 0);
    for (int64_t k = 0; k < length_; ++k) {
      const float *input = input_of(task, 0) + k * step_, *next = spare;
      float* into = k < kRun || !function_ ? total : part;
      if (k == 0 || (function_ && k % kRun == 0)) {
        walk_.copy(input, first, count, into);
      } else {
        count % kFloatGranule ? walk_.copy(input, first, count, spare)
                              : void(next = walk_.read(input, first, count, spare));
        function_ ? combine(into, next) : keep_highest(next, int32_t(k), count, total, places);
      }
      if (into == part && (k % kRun == kRun - 1 || k == length_ - 1)) combine(total, part);
    }
    std::memcpy(output_of(task) + first, function_ ? total : spare + kPiece, count * sizeof(float));
  }

  static void keep_highest(const float* next, int32_t place, int count, float* highest,
                           int32_t* places) {
    using V = Vectors<16>;
    for (int i = 0; i < count; i += V::kLanes) {
      const V::Float old = load<V::Float>(highest + i), other = load<V::Float>(next + i);
      store(places + i, other > old ? splat<V::Signed>(place) : load<V::Signed>(places + i));
      store(highest + i, other > old ? other : old);
    }
  }

  const FloatFunction* function_ = nullptr;
  bool adds_, folds_;
  int piece_;
};

// The places of each line's highest elements, from the highest down. Of equals, the first leads.
class Top : public LineStep {
 public:
  explicit Top(const Setup& setup) : LineStep(setup), kept_(int(count_ / walk_.count())) {
    setup.require(kept_ * walk_.count() == count_ && kept_ <= length_, "no more than a line has");
    pieces = int(walk_.count());
    scratch_bytes = length_ * sizeof(uint64_t);
    kernel = "float top";
  }

  void run(const Task& task) const noexcept override {
    auto* keys = reinterpret_cast<uint64_t*>(task.scratch);
    for (int row = task.rows.begin; row < task.rows.end; ++row) {
      const float* line = input_of(task, 0) + walk_.place(row);
      for (int64_t i = 0; i < length_; ++i) {
        const float value = line[i * step_] + 0.0f;  // so that -0 equals 0
        const auto bits = load<uint32_t>(&value);
        keys[i] = uint64_t{bits >> 31 ? bits : bits ^ INT32_MAX} << 32 | uint64_t(i);
      }
      std::partial_sort(keys, keys + kept_, keys + length_);
      for (int i = 0; i < kept_; ++i) store(output_of(task) + row * kept_ + i, uint32_t(keys[i]));
    }
  }

 private:
  const int kept_;
};

}  // namespace

std::unique_ptr<Step> make_float_reduce(const Setup& setup) { return make<Reduce>(setup); }
std::unique_ptr<Step> make_float_top(const Setup& setup) { return make<Top>(setup); }

}  // namespace eightfold
