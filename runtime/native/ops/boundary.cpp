// Quantizes a float input, with its prologue, and dequantizes a float output.
#include "../core/step.h"

namespace eightfold {
namespace {

class Quantize : public Step {
 public:
  explicit Quantize(const Setup& setup) {
    const Node& node = setup.node;
    const Tensor& output = setup.output;
    setup.require(setup.inputs.size() == 1 && setup.inputs[0].type == Type::kFloat &&
                      (output.type == Type::kUint8 || output.type == Type::kInt32),
                  "a float input and a uint8 or int32 output");
    kernel_ = output.type == Type::kUint8 ? setup.kernels.quantize : setup.kernels.quantize_wide;
    const int32_t* pads = node.integers("pads", 4);
    setup.require(std::all_of(pads, pads + 4, [](int pad) { return pad >= 0 && pad < 1 << 20; }),
                  "pads from 0 to a million");
    top_ = pads[0], left_ = pads[1];
    height_ = output.height - pads[0] - pads[2], width_ = output.width - pads[1] - pads[3];
    const Tensor unpadded{Type::kFloat, output.images, height_, width_, output.channels};
    setup.require(height_ > 0 && width_ > 0 && setup.inputs[0].elements() == unpadded.elements(),
                  "an input that its pads bring to its output's size");

    const int channels = output.channels;
    interleaved_ = node.integer("channels_last", 0, 1) || unpadded.pixels() == 1;
    const auto repeated = [&](const char* key) {
      const float* values = node.floats(key, channels);
      const bool is_dense = output.pitch == channels * size_of(output.type);
      std::vector<float> row(interleaved_ && is_dense ? width_ * channels : channels);
      for (size_t i = 0; i < row.size(); ++i) row[i] = values[i % channels];
      return setup.constants.copy(row);
    };
    arguments_ = {nullptr,
                  0,
                  1,
                  channels,
                  repeated("multiplier"),
                  repeated("addend"),
                  node.real("scale"),
                  node.integer("zero", 0, highest_code(output.type)),
                  nullptr,
                  output.pitch};

    // A row of padding: zeros, put through the same kernel.
    const std::vector<float> zeros(channels);
    padding_.resize(output.row_bytes());
    QuantizePixels pixel = arguments_;
    pixel.input = zeros.data();
    pixel.output = padding_.data();
    kernel_(pixel);
    for (size_t i = output.pitch; i < padding_.size(); ++i)
      padding_[i] = padding_[i - output.pitch];
  }

  void run(const Task& task) const noexcept override {
    const View& output = task.output;
    const auto* image = reinterpret_cast<const float*>(task.inputs[0].data);
    const bool flat = !interleaved_ && width_ == output.width;  // many rows can go in one call
    const int64_t before = int64_t{left_} * output.pitch, after = before + width_ * output.pitch;
    QuantizePixels run = arguments_;
    run.plane = interleaved_ ? 0 : int64_t{height_} * width_;
    for (int y = task.rows.begin; y < task.rows.end;) {
      uint8_t* row = output.row(y);
      if (y < top_ || y >= top_ + height_) {
        std::memcpy(row, padding_.data(), padding_.size());
        ++y;
        continue;
      }
      const int rows = flat ? std::min(task.rows.end, top_ + height_) - y : 1;
      run.input = image + int64_t{y - top_} * width_ * (interleaved_ ? output.channels : 1);
      run.pixels = rows * width_;
      run.output = row + before;
      kernel_(run);
      std::memcpy(row, padding_.data(), before);
      std::memcpy(row + after, padding_.data(), padding_.size() - after);
      y += rows;
    }
  }

 private:
  void (*kernel_)(const QuantizePixels&);
  QuantizePixels arguments_;
  std::vector<uint8_t> padding_;
  int top_, left_, height_, width_;
  bool interleaved_;
};

class Dequantize : public Step {
 public:
  explicit Dequantize(const Setup& setup) : kernels_(setup.kernels) {
    const Node& node = setup.node;
    setup.require(
        setup.inputs.size() == 1 && setup.output.type == Type::kFloat &&
            setup.inputs[0].same_size(setup.output) &&
            (setup.inputs[0].type == Type::kUint8 || setup.inputs[0].type == Type::kInt32),
        "codes or sums, and a float output of their size");
    const Tensor& input = setup.inputs[0];
    const auto per_channel = [&](const char* key) {
      return setup.constants.copy(node.floats(key, input.channels), input.channels);
    };
    const float* bounds = node.floats("bounds", 2);
    streams = true;
    arguments_ = {nullptr,
                  input.pitch,
                  input.type == Type::kInt32,
                  0,
                  input.channels,
                  node.integer("zero", 0, highest_code(input.type)),
                  per_channel("scale"),
                  per_channel("addend"),
                  bounds[0],
                  bounds[1],
                  nullptr,
                  input.pixels()};
  }

  void run(const Task& task) const noexcept override {
    const int width = task.output.width;
    DequantizePixels run = arguments_;
    run.input = task.inputs[0].row(task.rows.begin);
    run.pixels = task.rows.size() * width;
    run.output = reinterpret_cast<float*>(task.output.data) + task.rows.begin * width;
    kernels_.dequantize(run);
  }

 private:
  const Kernels& kernels_;
  DequantizePixels arguments_;
};

}  // namespace

std::unique_ptr<Step> make_quantize(const Setup& setup) { return make<Quantize>(setup); }
std::unique_ptr<Step> make_dequantize(const Setup& setup) { return make<Dequantize>(setup); }

}  // namespace eightfold
