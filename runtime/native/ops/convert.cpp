// Copies "count" integers between the caller's own type, int32 in a float tensor, and pixels.
// Each keeps its low "bits", with or without a sign. One that int32 cannot hold is an error.
#include "../core/step.h"

namespace eightfold {
namespace {

class Convert : public Step {
 public:
  explicit Convert(const Setup& setup) {
    const Node& node = setup.node;
    setup.require(setup.inputs.size() == 1, "one input");
    const int count = node.integer("count", 1, INT32_MAX), bits = node.integer("bits", 1, 32);
    mask_ = ~0u >> (32 - bits);
    sign_ = uint32_t(node.integer("signed", 0, 1)) << (bits - 1);
    const Tensor &input = setup.inputs[0], &output = setup.output;
    setup.require(input.is_dense() || output.is_dense(), "a dense input or output");
    const Tensor& pixels = input.is_dense() ? output : input;
    channels_ = pixels.is_dense() ? 1 : pixels.channels;
    const bool is_planar = !pixels.is_dense() && !node.integer("channels_last", 0, 1);
    per_image_ = is_planar ? int(pixels.pixels()) : 1;
    const auto side = [&](const Tensor& t) {
      const int64_t size = t.elements() * size_of(t.type) / count;
      setup.require(t.type == Type::kBytes
                        ? t.elements() == size * count && size <= 8 && (size & (size - 1)) == 0
                        : t.elements() == count,
                    "an input and an output of its count");
      if (!t.is_dense()) return Side{size, per_image_ * int64_t{t.pitch}, t.pitch, size};
      return Side{size, size * per_image_ * channels_, size, size * per_image_};
    };
    from_ = side(input), to_ = side(output);
    whole_batch = true;
    pieces = count / channels_;
    effort = int64_t{count} * 64;
  }

  void run(const Task& task) const noexcept override {
    by_size(from_.size, [&](auto from) {
      by_size(to_.size, [&](auto to) { copy<decltype(from), decltype(to)>(task); });
    });
  }

 private:
  struct Side {
    int64_t size, image, pixel, channel;  // of an element, and the steps to the next, in bytes
  };

  template <class Body>
  static void by_size(int64_t size, Body body) {
    size == 1   ? body(uint8_t{})
    : size == 2 ? body(uint16_t{})
    : size == 4 ? body(int32_t{})
                : body(int64_t{});
  }

  template <class From, class To>
  void copy(const Task& task) const {
    const Side from = from_, to = to_;
    const uint32_t mask = mask_, sign = sign_;
    const int channels = channels_, per_image = per_image_;
    int image = task.rows.begin / per_image, pixel = task.rows.begin % per_image;
    for (int left = task.rows.size(); left > 0; --left) {
      const uint8_t* source = task.inputs[0].data + image * from.image + pixel * from.pixel;
      uint8_t* target = task.output.data + image * to.image + pixel * to.pixel;
      for (int c = 0; c < channels; ++c, source += from.channel, target += to.channel) {
        From given;
        std::memcpy(&given, source, sizeof given);
        if (given != From(int32_t(given))) return task.failed->store(this);
        const To made = To(int32_t(((uint32_t(given) & mask) ^ sign) - sign));
        std::memcpy(target, &made, sizeof made);
      }
      if (++pixel == per_image) pixel = 0, ++image;
    }
  }

  Side from_, to_;
  uint32_t mask_, sign_;
  int channels_, per_image_;  // without planes, each pixel counts as an image
};

}  // namespace

std::unique_ptr<Step> make_convert(const Setup& setup) { return make<Convert>(setup); }

}  // namespace eightfold
