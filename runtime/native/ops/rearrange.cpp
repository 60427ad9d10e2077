// The rearrangements that are common enough to have faster steps than "gather".
#include "pixel_run.h"

namespace eightfold {
namespace {

// Output channel c of each pixel is channel source[c] of that pixel: a slice, or a shuffle.
class SelectChannels : public Step {
 public:
  explicit SelectChannels(const Setup& setup) : kernels_(setup.kernels) {
    setup.require_codes(1);
    const Tensor &input = setup.inputs[0], &output = setup.output;
    setup.require(input.height == output.height && input.width == output.width,
                  "to keep its height and width");
    streams = true;
    const int32_t* source = setup.node.integers("source", output.channels);
    for (int first = 0; first < output.channels; first += kChannelGranule) {
      std::vector<std::pair<int32_t, int>> wanted;  // a source, and its place in the granule
      for (int c = first; c < std::min(first + kChannelGranule, output.channels); ++c) {
        setup.require(source[c] >= 0 && source[c] < input.channels, "sources within its input");
        wanted.emplace_back(source[c], c - first);
      }
      std::sort(wanted.begin(), wanted.end());
      for (const auto& [channel, place] : wanted) {
        if (pieces_.empty() || pieces_.back().ends_granule ||
            channel >= pieces_.back().offset + kChannelGranule) {
          pieces_.push_back({{}, channel, false});
          std::fill_n(pieces_.back().picks, kChannelGranule, ChannelPiece::kNone);
        }
        pieces_.back().picks[place] = uint8_t(channel - pieces_.back().offset);
      }
      pieces_.back().ends_granule = true;
    }
  }

  void run(const Task& task) const noexcept override {
    kernels_.select_channels(pixels_of(task), pieces_.data(), int(pieces_.size()));
  }

 private:
  const Kernels& kernels_;
  std::vector<ChannelPiece> pieces_;
};

// Copies `count` pixels of `bytes` bytes. It rounds them up to whole granules, unless `exact`.
void copy_strided(const uint8_t* from, ptrdiff_t from_step, uint8_t* to, ptrdiff_t to_step,
                  int count, int bytes, bool exact) {
  const auto each = [&](auto copy) {
    for (int i = 0; i < count; ++i, from += from_step, to += to_step) copy();
  };
  if (!exact) {
    each([&] {
      for (int c = 0; c < bytes; c += kChannelGranule)
        std::memcpy(to + c, from + c, kChannelGranule);
    });
  } else if (bytes == 4) {
    each([&] { std::memcpy(to, from, 4); });
  } else {
    each([&] { std::memcpy(to, from, bytes); });
  }
}

// Each input pixel holds a block of output pixels, row by row, in its channels. Several inputs
// share the block's pixels equally. The output starts at "corner" of the result.
class DepthToSpace : public Step {
 public:
  explicit DepthToSpace(const Setup& setup) {
    const Tensor& output = setup.output;
    const int32_t *block = setup.node.integers("block", 2),
                  *corner = setup.node.integers("corner", 2);
    down_ = block[0], across_ = block[1], top_ = corner[0], left_ = corner[1];
    const int64_t places = int64_t{down_} * across_, inputs = setup.inputs.size();
    setup.require(std::min(down_, across_) > 0 && places <= 1 << 24 && inputs > 0 &&
                      places % inputs == 0 && std::min(top_, left_) >= 0 &&
                      std::max(top_, left_) < 1 << 24,
                  "a block that its inputs can share");
    per_input_ = int(places / inputs);
    for (const Tensor& input : setup.inputs) {
      setup.require(input.type == output.type && input.type != Type::kFloat &&
                        input.images == output.images &&
                        input.channels == int64_t{per_input_} * output.channels &&
                        int64_t{input.height} * down_ >= top_ + output.height &&
                        int64_t{input.width} * across_ >= left_ + output.width,
                    "inputs that cover its output");
    }
    streams = true;
  }

  Range rows_read(Range rows) const override {
    return {(rows.begin + top_) / down_, divide_up(rows.end + top_, down_)};
  }

  void run(const Task& task) const noexcept override {
    const View& output = task.output;
    const int bytes = output.channels * size_of(output.type);
    for (int y = task.rows.begin; y < task.rows.end; ++y) {
      for (int x = 0; x < std::min(across_, output.width); ++x) {
        const int place = (y + top_) % down_ * across_ + (x + left_) % across_;
        const View& input = task.inputs[place / per_input_];
        const uint8_t* from = input.row((y + top_) / down_) + (x + left_) / across_ * input.pitch;
        copy_strided(from + place % per_input_ * bytes, input.pitch,
                     output.row(y) + x * output.pitch, ptrdiff_t{across_} * output.pitch,
                     divide_up(output.width - x, across_), bytes,
                     output.pitch % kChannelGranule != 0);
      }
    }
  }

 private:
  int down_, across_, top_, left_, per_input_;
};

}  // namespace

std::unique_ptr<Step> make_select_channels(const Setup& setup) {
  return make<SelectChannels>(setup);
}
std::unique_ptr<Step> make_depth_to_space(const Setup& setup) { return make<DepthToSpace>(setup); }

}  // namespace eightfold
