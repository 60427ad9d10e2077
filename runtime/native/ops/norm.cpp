// Normalises each pixel over its channels, or with "groups", each group of channels over the image.
#include "../kernels/moments.h"
#include "pixel_run.h"

namespace eightfold {
namespace {

class Norm : public Step {
 public:
  explicit Norm(const Setup& setup) : kernels_(setup.kernels) {
    setup.require_any_codes(1);
    const Node& node = setup.node;
    const Tensor &input = setup.inputs[0], &output = setup.output;
    const int channels = output.channels;
    setup.require(input.same_size(output), "to keep its shape");
    groups_ = node.integer("groups", 0, channels);
    setup.require(groups_ ? channels % groups_ == 0 : channels <= kMostSummed,
                  "channels that form its groups, or at most 32,768 without groups");
    streams = !groups_;
    padded_ = round_up(channels, kChannelGranule);
    if (groups_) scratch_bytes = padded_ * 2 * (sizeof(int64_t) + sizeof(float));
    macs = kCostOfAnElement * output.pixels() * channels;

    work_.input = {nullptr, input.pitch, input.type == Type::kInt32,
                   node.integer("zero", 0, highest_code(input.type))};
    work_.output_pitch = output.pitch;
    work_.is_wide = output.type == Type::kInt32;
    work_.channels = channels;
    work_.centres = node.integer("centres", 0, 1);
    work_.epsilon = node.real("epsilon");
    setup.require(work_.epsilon > 0, "a positive epsilon");
    work_.gains = setup.constants.copy(node.floats("gain", channels), channels);
    work_.shifts = setup.constants.copy(node.floats("shift", channels), channels);
    work_.rounding = node.rounding_to(output.type);
  }

  void run(const Task& task) const noexcept override {
    const PixelRun run = pixels_of(task);
    Normalisation work = work_;
    work.input.data = run.input, work.output = run.output, work.pixels = run.pixels;
    if (!groups_) return kernels_.normalise_pixels(work);
    auto* moments = reinterpret_cast<int64_t*>(task.scratch);
    auto* centres = reinterpret_cast<float*>(moments + 2 * padded_);
    std::memset(task.scratch, 0, scratch_bytes);
    measure(task.inputs[0], moments, moments + padded_, centres, centres + padded_);
    kernels_.normalise_channels(work, centres, centres + padded_);
  }

 private:
  static constexpr int kCostOfAnElement = 24;

  // Each thread measures the whole image, which spares them a meeting.
  void measure(const View& image, int64_t* sums, int64_t* squares, float* centres,
               float* inverses) const {
    constexpr int kCachedBytes = 16 << 10;
    const int run = std::max(kCachedBytes / image.pitch, 16), size = work_.channels / groups_;
    Normalisation work = work_;
    for (int64_t first = 0; first < image.pixels(); first += run) {
      work.input.data = image.data + first * image.pitch;
      work.pixels = int(std::min<int64_t>(run, image.pixels() - first));
      kernels_.add_moments(work, sums, squares);
    }
    for (int first = 0; first < work.channels; first += size) {
      int64_t sum = 0, square = 0;
      for (int c = first; c < first + size; ++c) sum += sums[c], square += squares[c];
      const Standardiser own = standardiser(work, sum, square, 1.0 / (size * image.pixels()));
      std::fill_n(centres + first, size, own.centre);
      std::fill_n(inverses + first, size, own.inverse);
    }
  }

  const Kernels& kernels_;
  Normalisation work_{};
  int groups_;
  int64_t padded_;
};

}  // namespace

std::unique_ptr<Step> make_norm(const Setup& setup) { return make<Norm>(setup); }

}  // namespace eightfold
