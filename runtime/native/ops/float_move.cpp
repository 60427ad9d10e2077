// The float steps that only copy.
#include "float_step.h"

namespace eightfold {
namespace {

// The output has "rows" rows, and each takes an equal share of every input's walk in turn.
class Join : public FloatStep {
 public:
  explicit Join(const Setup& setup)
      : FloatStep(setup, setup.inputs.size()), rows_(setup.node.integer("rows", 1, count_)) {
    for (size_t i = 0; i < setup.inputs.size(); ++i) {
      const int64_t count = walks_.emplace_back(setup, i).count();
      setup.require(count % rows_ == 0 && count <= count_ - edges_.back() * rows_,
                    "walks that fit its rows");
      edges_.push_back(edges_.back() + int(count / rows_));
    }
    setup.require(edges_.back() * rows_ == count_, "walks that fill its output");
    parts_ = divide_up(edges_.back(), kPiece);
    piece_rows_ = std::max(1, kPiece / edges_.back());
    pieces = divide_up(rows_, piece_rows_) * parts_;
    scratch_bytes = kPiece * sizeof(float);
    kernel = "float join";
  }

  void run(const Task& task) const noexcept override {
    const int width = edges_.back();
    for (int piece = task.rows.begin; piece < task.rows.end; ++piece) {
      const int row = piece / parts_ * piece_rows_, rows = std::min(piece_rows_, rows_ - row);
      const int left = piece % parts_ * kPiece;
      for (size_t i = 0; i < walks_.size(); ++i) {
        const int begin = std::max(left, edges_[i]);
        const int length = std::min(left + kPiece, edges_[i + 1]) - begin;
        if (length <= 0) continue;
        const int first = row * (edges_[i + 1] - edges_[i]) + begin - edges_[i];
        float* to = output_of(task) + row * width + begin;
        if (rows == 1) {
          walks_[i].copy(input_of(task, i), first, length, to);
          continue;
        }
        const float* from =
            walks_[i].read(input_of(task, i), first, rows * length, scratch_of(task));
        if (length >= 8) {
          for (int y = 0; y < rows; ++y) std::copy_n(from + y * length, length, to + y * width);
          continue;
        }
        for (int x = 0; x < length; ++x) {
          for (int y = 0; y < rows; ++y) to[y * width + x] = from[y * length + x];
        }
      }
    }
  }

 private:
  static constexpr int kPiece = 4096;  // several short rows, or a part of a long one

  const int rows_;
  std::vector<Walk> walks_;
  std::vector<int> edges_{0};  // of each input's share of a row
  int parts_, piece_rows_;
};

// output[i][j][k] = input[i][index][k], where the input is [any]["size"]["inner"]. The second input
// has an index for each j, or with "elements", for each element. Negative ones count from the end.
class Take : public FloatStep {
 public:
  explicit Take(const Setup& setup)
      : FloatStep(setup, 2),
        size_(setup.node.integer("size", 1, INT32_MAX)),
        inner_(setup.node.integer("inner", 1, INT32_MAX)),
        by_element_(setup.node.integer("elements", 0, 1)) {
    const int64_t outer = setup.inputs[0].elements() / size_ / inner_;
    setup.require(outer > 0 && count_ % (outer * inner_) == 0, "an output that fits its input");
    picks_ = int(count_ / (outer * inner_));
    setup.require(setup.inputs[1].elements() == (by_element_ ? count_ : picks_),
                  "indices that fit its output");
    pieces = count_ / inner_;
    kernel = "float take";
  }

  void run(const Task& task) const noexcept override {
    const int size = size_, inner = inner_, picks = picks_;
    const int length = by_element_ ? 1 : inner;  // of what one index picks
    const float* from = input_of(task, 0) + task.rows.begin / picks * size * inner;
    const float* indices = input_of(task, 1);
    float* to = output_of(task);
    for (int row = task.rows.begin, pick = row % picks; row < task.rows.end; ++row) {
      for (int k = 0; k < inner; k += length) {
        int32_t index;
        std::memcpy(&index, indices + (by_element_ ? row * inner + k : pick), 4);
        if (index < -size || index >= size) return task.failed->store(this);
        const float* picked = from + (index < 0 ? index + size : index) * inner + k;
        length == 1 ? void(to[row * inner + k] = *picked)
                    : void(std::copy_n(picked, length, to + row * inner));
      }
      if (++pick == picks) pick = 0, from += size * inner;
    }
  }

 private:
  const int size_, inner_;
  const bool by_element_;
  int picks_;
};

}  // namespace

std::unique_ptr<Step> make_float_join(const Setup& setup) { return make<Join>(setup); }
std::unique_ptr<Step> make_float_take(const Setup& setup) { return make<Take>(setup); }

}  // namespace eightfold
