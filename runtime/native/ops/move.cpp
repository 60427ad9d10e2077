// Steps that only copy: concatenation of channels, any other rearrangement, and constants.
#include <numeric>

#include "../core/step.h"

namespace eightfold {
namespace {

class Concat : public Step {
 public:
  explicit Concat(const Setup& setup) : count_(setup.inputs.size()) {
    setup.require_like_codes(count_);
    int64_t channels = 0;
    for (const Tensor& input : setup.inputs) {
      setup.require(input.height == setup.output.height && input.width == setup.output.width,
                    "inputs of one height and width");
      channels += input.channels;
    }
    setup.require(channels == setup.output.channels, "as many channels as its inputs have");
    streams = true;
  }

  // Copies whole granules. What spills over is replaced by the next input, or lands in padding.
  void run(const Task& task) const noexcept override {
    const int pitch = task.output.pitch, width = task.output.width;
    for (int y = task.rows.begin; y < task.rows.end; ++y) {
      int done = 0;
      for (size_t i = 0; i < count_; ++i) {
        const View input = task.inputs[i];
        const int bytes = input.channels * size_of(input.type);
        const int whole = std::min(round_up(bytes, kChannelGranule),
                                   (pitch - done) / kChannelGranule * kChannelGranule);
        const uint8_t* from = input.row(y);
        uint8_t* to = task.output.row(y) + done;
        for (int x = 0; x < width; ++x, from += input.pitch, to += pitch) {
          for (int c = 0; c < whole; c += kChannelGranule)
            std::memcpy(to + c, from + c, kChannelGranule);
          for (int c = whole; c < bytes; ++c) to[c] = from[c];
        }
        done += bytes;
      }
    }
  }

 private:
  const size_t count_;
};

// "source" numbers the inputs' elements in stored order, one input after another; -1 is "fill".
// It gives only the first of each "run" of channels.
class Gather : public Step {
 public:
  explicit Gather(const Setup& setup) {
    const Tensor& output = setup.output;
    whole_batch = true;
    std::vector<int64_t> firsts{0};
    for (const Tensor& input : setup.inputs) {
      setup.require(input.type == output.type && input.type != Type::kFloat, "one integer type");
      firsts.push_back(firsts.back() + input.elements());
    }
    setup.require(!setup.inputs.empty() && firsts.back() <= INT32_MAX, "inputs that it can number");
    const int unit = setup.node.integer("run", 1, output.channels);
    setup.require(output.channels % unit == 0, "runs that fill a pixel");
    const int64_t units = output.elements() / unit;
    const int32_t* source = setup.node.integers("source", units);
    const auto locate = [&](int32_t number) {
      setup.require(number >= -1 && number < firsts.back(), "sources within its inputs");
      if (number < 0) return Run{-1, 0};
      const int i =
          int(std::upper_bound(firsts.begin(), firsts.end(), number) - firsts.begin() - 1);
      const Tensor& input = setup.inputs[i];
      const int own = int(number - firsts[i]);
      setup.require(own % input.channels + unit <= input.channels, "each run within a pixel");
      return Run{i,
                 own / input.channels * input.pitch + own % input.channels * size_of(input.type)};
    };

    // The longest runs, all of one length, that are unbroken in both input and output.
    int length = output.channels / unit;
    Run before{-1, 0};
    for (int64_t i = 0; i < units && length > 1; ++i) {
      const Run run = locate(source[i]);
      const bool follows =
          run.input == before.input &&
          (run.input < 0 || run.offset == before.offset + unit * size_of(output.type));
      if (!follows) length = int(std::gcd<int64_t>(length, i));
      before = run;
    }
    for (int64_t i = 0; i < units; i += length) runs_.push_back(locate(source[i]));
    run_bytes_ = length * unit * size_of(output.type);
    runs_per_pixel_ = output.channels / (length * unit);
    const int fill = setup.node.integer("fill", 0, highest_code(output.type));
    for (int i = 0; i < run_bytes_; ++i)
      fill_.push_back(uint8_t(fill >> 8 * (i % size_of(output.type))));
  }

  void run(const Task& task) const noexcept override {
    switch (run_bytes_) {
      case 1:
        return copy(task, std::integral_constant<int, 1>());
      case 4:
        return copy(task, std::integral_constant<int, 4>());
      default:
        return copy(task, run_bytes_);
    }
  }

 private:
  struct Run {
    int32_t input, offset;
  };

  template <class Size>
  void copy(const Task& task, Size bytes) const {
    const View output = task.output;
    const View* inputs = task.inputs;
    const int per_pixel = runs_per_pixel_;
    const Run* run = runs_.data() + int64_t{task.rows.begin} * output.width * per_pixel;
    uint8_t* to = output.row(task.rows.begin);
    for (int pixel = task.rows.size() * output.width; pixel > 0; --pixel, to += output.pitch) {
      for (int i = 0; i < per_pixel; ++i, ++run) {
        const uint8_t* from = run->input < 0 ? fill_.data() : inputs[run->input].data + run->offset;
        std::memcpy(to + i * bytes, from, bytes);
      }
    }
  }

  std::vector<Run> runs_;
  std::vector<uint8_t> fill_;
  int run_bytes_, runs_per_pixel_;
};

class Constant : public Step {
 public:
  explicit Constant(const Setup& setup) {
    const Tensor& output = setup.output;
    setup.require_any_codes(0);
    whole_batch = true;
    const int64_t count = output.elements(), bytes = output.channels * size_of(output.type);
    const uint8_t* codes =
        output.type == Type::kUint8
            ? setup.node.bytes("codes", count)
            : reinterpret_cast<const uint8_t*>(setup.node.integers("codes", count));
    stored_ = setup.constants.allocate<uint8_t>(output.images * output.image_bytes());
    for (int64_t i = 0; i < output.images * output.pixels(); ++i) {
      std::memcpy(stored_ + i * output.pitch, codes + i * bytes, bytes);
    }
  }

  void run(const Task& task) const noexcept override {
    const int64_t row_bytes = task.output.row_bytes();
    std::memcpy(task.output.row(task.rows.begin), stored_ + task.rows.begin * row_bytes,
                task.rows.size() * row_bytes);
  }

 private:
  uint8_t* stored_;
};

}  // namespace

std::unique_ptr<Step> make_concat(const Setup& setup) { return make<Concat>(setup); }
std::unique_ptr<Step> make_gather(const Setup& setup) { return make<Gather>(setup); }
std::unique_ptr<Step> make_constant(const Setup& setup) { return make<Constant>(setup); }

}  // namespace eightfold
