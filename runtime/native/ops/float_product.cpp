// Products of matrices: the walks give [any]["rows"]["depth"] and [any]["depth"]["columns"].
// A convolution is one too, whose second walk slides a window over the image.
#include "../isa/registry.h"
#include "float_step.h"

namespace eightfold {
namespace {

class MatrixProduct : public FloatStep {
 public:
  explicit MatrixProduct(const Setup& setup)
      : FloatStep(setup, 2),
        multiply_(floats_beside(setup.kernels).multiply),
        left_(setup, 0),
        right_(setup, 1),
        rows_(setup.node.integer("rows", 1, count_)),
        depth_(setup.node.integer("depth", 1, kMostBytes / 4)),
        columns_(setup.node.integer("columns", 1, count_ / rows_)) {
    const int64_t products = count_ / (rows_ * columns_);
    setup.require(products * rows_ * columns_ == count_ &&
                      left_.count() == products * rows_ * depth_ &&
                      right_.count() == products * depth_ * columns_,
                  "matrices that fit its output");
    down_ = divide_up(rows_, kPieceRows), across_ = divide_up(columns_, kPanelColumns);
    pieces = int(products) * down_ * across_;
    macs = int64_t{count_} * depth_;
    effort = right_.count() * kCostOfAnElement;
    scratch_bytes = ((kPieceRows + kDepth) * kPanelColumns + kPanelRows * kDepth) * sizeof(float);
    kernel = "float product";
  }

  void run(const Task& task) const noexcept override {
    float *sums = scratch_of(task), *panel = sums + kPieceRows * kPanelColumns;
    float* spare = panel + kDepth * kPanelColumns;
    for (int piece = task.rows.begin; piece < task.rows.end; ++piece) {
      const int64_t product = piece / across_ / down_;
      const int top = piece / across_ % down_ * kPieceRows, left = piece % across_ * kPanelColumns;
      const int rows = std::min(kPieceRows, rows_ - top);
      const int64_t first_row = product * rows_ + top;
      PanelProduct work{{}, panel, nullptr, 0, 0, std::min(kPanelColumns, columns_ - left)};
      std::fill_n(sums, rows * kPanelColumns, 0.0f);
      for (int start = 0; start < depth_; start += kDepth) {
        work.depth = std::min(kDepth, depth_ - start);
        for (int k = 0; k < work.depth; ++k) {
          float* line = panel + k * kPanelColumns;
          const int64_t first = (product * depth_ + start + k) * columns_ + left;
          right_.copy(input_of(task, 1), first, work.columns, line);
          std::fill(line + work.columns, line + kPanelColumns, 0.0f);  // junk could be slow
        }
        for (int row = 0; row < rows; row += kPanelRows) {
          work.rows = std::min(kPanelRows, rows - row);
          work.sums = sums + row * kPanelColumns;
          for (int i = 0; i < work.rows; ++i) {
            const int64_t first = (first_row + row + i) * depth_ + start;
            work.left[i] = left_.read(input_of(task, 0), first, work.depth, spare + i * kDepth);
          }
          multiply_(work);
        }
      }
      for (int row = 0; row < rows; ++row) {
        float* to = output_of(task) + (first_row + row) * columns_ + left;
        std::copy_n(sums + row * kPanelColumns, work.columns, to);
      }
    }
  }

 private:
  static constexpr int kPieceRows = 256, kDepth = 96;  // a panel fits the first-level cache

  void (*const multiply_)(const PanelProduct&);
  const Walk left_, right_;
  const int rows_, depth_, columns_;
  int down_, across_;
};

}  // namespace

std::unique_ptr<Step> make_float_product(const Setup& setup) { return make<MatrixProduct>(setup); }

}  // namespace eightfold
