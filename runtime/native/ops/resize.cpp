// Resizing. "rows" and "columns" give the inputs that each output reads: one, or two to blend.
#include "pixel_run.h"

namespace eightfold {
namespace {

class Resize : public Step {
 public:
  Range rows_read(Range rows) const final {
    return {rows_[taps_ * rows.begin], rows_[taps_ * rows.end - 1] + 1};
  }

 protected:
  Resize(const Setup& setup, int taps) : taps_(taps) {
    const Tensor& output = setup.output;
    setup.require(setup.inputs.size() == 1 && setup.inputs[0].images == output.images &&
                      setup.inputs[0].channels == output.channels,
                  "one input with its output's images and channels");
    const auto places = [&](const char* key, int outputs, int size) {
      const int64_t count = int64_t{taps} * outputs;
      const int32_t* given = setup.node.integers(key, count);
      for (int64_t i = 0; i < count; ++i) {
        setup.require(given[i] >= (i < taps ? 0 : given[i - taps]) && given[i] < size &&
                          given[i] >= given[i - i % taps],
                      "rising places within its input");
      }
      return setup.constants.copy(given, count);
    };
    rows_ = places("rows", output.height, setup.inputs[0].height);
    columns_ = places("columns", output.width, setup.inputs[0].width);
    streams = true;
  }

  const int taps_;
  const int32_t *rows_, *columns_;
};

class Nearest : public Resize {
 public:
  explicit Nearest(const Setup& setup) : Resize(setup, 1) { setup.require_like_codes(1); }

  void run(const Task& task) const noexcept override {
    const View input = task.inputs[0], output = task.output;
    const int32_t* columns = columns_;
    const int bytes = output.channels * size_of(output.type);
    for (int y = task.rows.begin; y < task.rows.end; ++y) {
      uint8_t* to = output.row(y);
      if (y > task.rows.begin && rows_[y] == rows_[y - 1]) {
        std::memcpy(to, output.row(y - 1), output.row_bytes());
        continue;
      }
      const uint8_t* row = input.row(rows_[y]);
      for (int x = 0; x < output.width; ++x, to += output.pitch) {
        const uint8_t* from = row + columns[x] * input.pitch;
        for (int c = 0; c < bytes; c += kChannelGranule) {
          std::memcpy(to + c, from + c, kChannelGranule);
        }
      }
    }
  }
};

// From codes or sums, to codes or floats. Floats are written plane by plane, or "channels_last".
class Linear : public Resize {
 public:
  explicit Linear(const Setup& setup)
      : Resize(setup, 2),
        kernels_(setup.kernels),
        rounding_(setup.node.rounding_to(setup.output.type)) {
    const Node& node = setup.node;
    const Tensor &input = setup.inputs[0], &output = setup.output;
    setup.require(
        (input.type == Type::kUint8 || input.type == Type::kInt32) && output.type != Type::kInt8,
        "codes or sums, and an output of codes or floats");
    const auto kept = [&](const char* key, int count) {
      return setup.constants.copy(node.floats(key, count), count);
    };
    const bool to_floats = output.type == Type::kFloat;
    planar_ = to_floats && output.channels > 1 && !node.integer("channels_last", 0, 1);
    row_weights_ = kept("row_weights", output.height);
    const float* bounds = node.floats("bounds", 2);
    // Floats are not padded, since junk could be slow to blend.
    const int step = output.pitch / size_of(output.type);
    stretch_ = {nullptr,
                input.pitch,
                input.type == Type::kInt32,
                node.integer("zero", 0, highest_code(input.type)),
                kept("scale", output.channels),
                kept("addend", output.channels),
                bounds[0],
                bounds[1],
                columns_,
                kept("column_weights", output.width),
                output.width,
                step,
                nullptr,
                step};
    line_floats_ = round_up(output.width * stretch_.step + kChannelGranule, kChannelGranule);
    scratch_bytes = (planar_ ? 3 : 2) * line_floats_ * sizeof(float);
    setup.require(scratch_bytes <= kMostBytes, "its working rows to fit in 1 GiB");
  }

  void run(const Task& task) const noexcept override {
    const View& output = task.output;
    float* const scratch = reinterpret_cast<float*>(task.scratch);
    float* lines[2] = {scratch, scratch + line_floats_};
    int held[2] = {-1, -1};
    for (int y = task.rows.begin; y < task.rows.end; ++y) {
      if (held[0] != rows_[2 * y] && held[1] == rows_[2 * y]) {
        std::swap(held[0], held[1]);
        std::swap(lines[0], lines[1]);
      }
      for (int i : {0, 1}) {
        if (held[i] == rows_[2 * y + i]) continue;
        held[i] = rows_[2 * y + i];
        stretch(task.inputs[0].row(held[i]), lines[i], scratch + 2 * line_floats_);
      }
      blend({lines[0], lines[1], row_weights_[y], int(output.width * stretch_.step)}, output, y);
    }
  }

 private:
  void stretch(const uint8_t* row, float* line, float* spare) const {
    StretchRow work = stretch_;
    work.input = row;
    work.output = planar_ ? spare : line;
    kernels_.stretch_row(work);
    for (int c = 0; planar_ && c < work.channels; ++c) {
      for (int x = 0; x < work.width; ++x) *line++ = spare[x * work.step + c];
    }
  }

  void blend(BlendRows rows, const View& output, int y) const {
    if (output.type == Type::kUint8) return kernels_.blend_to_codes(rows, rounding_, output.row(y));
    if (output.type == Type::kInt32) return kernels_.blend_to_wide(rows, rounding_, output.row(y));
    const int planes = planar_ ? output.channels : 1;
    rows.count /= planes;
    float* to = reinterpret_cast<float*>(output.data) + int64_t{y} * rows.count;
    for (int plane = 0; plane < planes; ++plane) {
      kernels_.blend_to_floats(rows, to + plane * output.pixels());
      rows.top += rows.count, rows.bottom += rows.count;
    }
  }

  const Kernels& kernels_;
  const Rounding rounding_;
  StretchRow stretch_;
  const float* row_weights_;
  int64_t line_floats_;
  bool planar_;
};

}  // namespace

std::unique_ptr<Step> make_resize_nearest(const Setup& setup) { return make<Nearest>(setup); }
std::unique_ptr<Step> make_resize_linear(const Setup& setup) { return make<Linear>(setup); }

}  // namespace eightfold
