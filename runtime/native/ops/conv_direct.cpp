// Any convolution, straight from the pixels: a panel's offsets find each term, so there is no
// im2col, and strides, dilations and groups cost nothing extra.
#include <numeric>

#include "conv.h"

namespace eightfold {
namespace {

// Every panel passes over one strip of rows before the next strip begins. Weights that stay in the
// second-level cache allow strips near the size of the first; others should be fetched only once.
constexpr int64_t kCachedWeightBytes = 300 << 10;
constexpr int64_t kSmallStripBytes = 64 << 10;
constexpr int64_t kLargeStripBytes = 512 << 10;
constexpr int kFewestStripPixels = 48;

// Fewer pixels in a call do not repay setting up the matrix unit.
constexpr int kFewestTilePixels = 8, kLongestTileStep = 64 << 10;
constexpr int kMacsForTheCostOfOne = 6;

// Terms of four input bytes that cover some channels of every tap, in runs of so many that adjoin.
struct Terms {
  static constexpr int32_t kUnused = INT32_MIN / 2;
  std::vector<int32_t> offsets;
  std::vector<int32_t> sources;  // for each byte, channel * taps + tap
};

Terms find_terms(const Window& window, Range channels, int pitch, int row_bytes, int run) {
  Terms terms;
  for (int tap = 0; tap < window.taps(); ++tap) {
    const int start = tap / window.columns.kernel * window.rows.dilation * row_bytes +
                      tap % window.columns.kernel * window.columns.dilation * pitch;
    for (int channel = channels.begin; channel < channels.end; ++channel) {
      const int offset = start + channel;
      if (terms.offsets.empty() || offset >= terms.offsets.back() + 4) {
        for (int i = 0; i < run; ++i) terms.offsets.push_back(offset + 4 * i);
        terms.sources.resize(4 * terms.offsets.size(), Terms::kUnused);
      }
      terms.sources.end()[offset - terms.offsets.back() - 4] = channel * window.taps() + tap;
    }
  }
  return terms;
}

// The shortest run that takes no more tiles than the longest, or 1 if vectors would be as fast.
int choose_run(const std::vector<int32_t>& offsets) {
  const auto count = [&](int run) {
    size_t runs = 0;
    int64_t end = 0;
    for (int32_t offset : offsets) {
      if (runs == 0 || offset + 4 > end) ++runs, end = int64_t{offset} + 4 * run;
    }
    return runs;
  };
  int run = kTileRowBytes / 4;
  const size_t fewest = count(run);
  while (run > 1 && count(run - 1) == fewest) --run;
  return 2 * fewest + 2 < offsets.size() ? run : 1;
}

// Each tile takes all the pixels that lie on its rows.
std::vector<PixelTile> find_tiles(const std::vector<int32_t>& starts, int step) {
  std::vector<PixelTile> tiles;
  for (int32_t start : starts) {
    const int apart = tiles.empty() ? -1 : start - tiles.back().start;
    if (apart > 0 && apart % step == 0 && apart / step < kTileRows) {
      tiles.back().rows |= 1 << apart / step;
    } else {
      tiles.push_back({start, 1});
    }
  }
  return tiles;
}

// Fills to[term][width][4]. A filter's weight is zero outside its own group's channels.
void gather_weights(const Filters& filters, int part, const Terms& terms, Range outputs, int width,
                    int8_t* __restrict to) {
  const bool has_gaps = filters.window.taps() > 1 && terms.sources.size() != size_t(filters.size);
  if (filters.groups == 1 && filters.depth % 4 == 0 && !has_gaps) {  // terms are four channels
    return gather_words(filters, part, outputs, {0, filters.depth / 4}, width, to);
  }
  const uint32_t size = filters.size;
  for (int output = outputs.begin; output < outputs.end; ++output) {
    const int8_t* filter = filters.of(output, part);
    const uint32_t skipped = output / (filters.count / filters.groups) * size;
    int8_t* word = to + (output - outputs.begin) * 4;
    for (size_t first = 0; first < terms.sources.size(); first += 4, word += width * 4) {
      for (int i = 0; i < 4; ++i) {
        if (const uint32_t at = terms.sources[first + i] - skipped; at < size) word[i] = filter[at];
      }
    }
  }
}

class DirectConv : public ConvStep {
 public:
  DirectConv(const Setup& setup, const Filters& filters) : ConvStep(setup, filters) {
    const Tensor &input = setup.inputs[0], &output = setup.output;
    kernel = window_.taps() == 1 ? "pointwise" : "direct";
    padded_width_ = window_.overhangs ? extent(window_.columns, output.width) : input.width;
    const int row_bytes = padded_width_ * input.pitch;
    const int64_t step = int64_t{window_.columns.stride} * input.pitch;
    if (kernels_.convolve_tiles && step <= kLongestTileStep) {
      run_ = choose_run(find_terms(window_, {0, filters.depth}, input.pitch, row_bytes, 1).offsets);
    }
    pack(setup, filters, row_bytes);

    const int64_t input_bytes = int64_t{row_bytes} * window_.rows.stride;
    const int64_t rows = weight_bytes <= kCachedWeightBytes
                             ? kSmallStripBytes / (input_bytes + output.row_bytes())
                             : kLargeStripBytes / input_bytes;
    if (run_ > 1) row_granule = std::max(1, 2 * kTileRows / output.width);
    const int64_t enough = std::max<int64_t>(rows, divide_up(kFewestStripPixels, output.width));
    strip_rows_ = int(std::min<int64_t>(output.height, round_up(enough, row_granule)));
    for (int y = 0; y < strip_rows_; ++y) {
      for (int x = 0; x < output.width; ++x) {
        starts_.push_back(int(y * input_bytes) + x * window_.columns.stride * input.pitch);
      }
    }
    places_.resize(starts_.size());
    std::iota(places_.begin(), places_.end(), 0);
    if (window_.overhangs || kernels_.to_signed) {
      scratch_bytes = int64_t{extent(window_.rows, strip_rows_)} * row_bytes + kOverRead;
    }
    if (run_ > 1 && output.pixels() >= kFewestTilePixels) {
      tiles_ = find_tiles(starts_, int(step));
      stray_bytes = kTileRows * step;
      macs_at_once = kMacsForTheCostOfOne;
    }
  }

  void run(const Task& task) const noexcept override {
    const View& input = task.inputs[0];
    const int strips = divide_up(task.rows.size(), strip_rows_);
    const int strip = round_up(divide_up(task.rows.size(), strips), row_granule);
    for (int y = task.rows.begin; y < task.rows.end; y += strip) {
      const int rows = std::min(strip, task.rows.end - y);
      const int top = y * window_.rows.stride - window_.rows.before;
      if (window_.overhangs) {
        copy_padded(input, top, -window_.columns.before, extent(window_.rows, rows), padded_width_,
                    input.height, input_zero_, task.scratch);
      }
      const uint8_t* pixels = window_.overhangs ? task.scratch : input.row(top);
      if (kernels_.to_signed) {
        kernels_.to_signed(pixels, extent(window_.rows, rows) * padded_width_ * input.pitch,
                           task.scratch);
        pixels = task.scratch;
      }
      const bool cold = y == task.rows.begin || weight_bytes > kCachedWeightBytes;
      const int count = rows * task.output.width;
      if (run_ > 1 && count >= kFewestTilePixels) {
        kernels_.convolve_tiles({pixels, window_.columns.stride * ptrdiff_t{input.pitch},
                                 tiles_.data(), count, panels_.data() + task.blocks.begin,
                                 task.blocks.size(), run_, output_at(task, y, task.blocks.begin),
                                 cold});
        continue;
      }
      for (int block = task.blocks.begin; block < task.blocks.end; ++block) {
        const Panel& panel = panels_[block];
        kernels_.convolve({pixels, starts_.data(), places_.data(), count, panel,
                           output_at(task, y, block), panel.weights + bytes_of(panel),
                           cold ? bytes_of(panel) : 0});
      }
    }
  }

 private:
  void pack(const Setup& setup, const Filters& filters, int row_bytes) {
    // A panel that spans groups reads the inputs of them all, so it is no wider than one needs.
    const int per_group = filters.count / filters.groups;
    const int widest = filters.groups == 1 ? kernels_.tile_vectors : per_group / kernels_.lanes;
    cut_into_blocks(filters.count, std::clamp(widest, 1, kernels_.tile_vectors));
    // With one tap, the panels do not depend on the image's size.
    if (const int serial = window_.taps() == 1 && filters.groups == 1 ? setup.serial() : 0) {
      std::vector<Panel>& kept = setup.shared->panels[{serial, filters.count, filters.depth,
                                                       filters.parts, setup.inputs[0].pitch, run_}];
      Setup lasting{setup.node, setup.addition,       setup.inputs, setup.output,
                    kernels_,   setup.shared->memory, nullptr};
      if (kept.empty()) kept = make_panels(lasting, filters, row_bytes);
      panels_ = kept;
    } else {
      panels_ = make_panels(setup, filters, row_bytes);
    }
    for (int block = 0; block < blocks; ++block) {
      Panel& panel = panels_[block];
      std::vector<int32_t> bias(panel.bias, panel.bias + vectors(block) * kernels_.lanes);
      const int32_t* own = bias_ + first_channel(block);
      for (int32_t& sum : bias) sum = int32_t(uint32_t(sum) + uint32_t(*own++));
      panel.bias = setup.constants.copy(bias);
      weight_bytes += bytes_of(panel);
    }
  }

  // Their biases hold only what the packing adds, so that they suit any input's zero point.
  std::vector<Panel> make_panels(const Setup& setup, const Filters& filters, int row_bytes) const {
    const int per_group = filters.count / filters.groups;
    const int32_t* zeros =
        setup.constants.copy(std::vector<int32_t>(kernels_.tile_vectors * kernels_.lanes));
    std::vector<Panel> panels;
    PanelBuilder builder(setup, kernels_.pairs_terms);
    Terms terms;
    for (int block = 0; block < blocks; ++block) {
      const int width = vectors(block) * kernels_.lanes, first = first_channel(block);
      const Range outputs{first, std::min(first + width, filters.count)};
      if (block == 0 || filters.groups > 1) {
        const Range inputs{outputs.begin / per_group * filters.depth,
                           divide_up(outputs.end, per_group) * filters.depth};
        terms = find_terms(window_, inputs, setup.inputs[0].pitch, row_bytes, run_);
      }
      std::vector<int32_t> offsets;
      for (int part = 0; part < filters.parts; ++part) {
        offsets.insert(offsets.end(), terms.offsets.begin(), terms.offsets.end());
      }
      int8_t* weights = builder.start(vectors(block), offsets);
      for (int part = 0; part < filters.parts; ++part) {
        gather_weights(filters, part, terms, outputs, width,
                       weights + part * terms.offsets.size() * width * 4);
      }
      panels.push_back(run_ > 1 ? builder.finish_whole(zeros) : builder.finish(zeros, true));
    }
    return panels;
  }

  std::vector<Panel> panels_;
  std::vector<int32_t> starts_, places_;
  std::vector<PixelTile> tiles_;
  int padded_width_, strip_rows_;
  int run_ = 1;  // terms that the matrix unit takes at once, if it is used
};

}  // namespace

std::unique_ptr<Step> make_direct_conv(const Setup& setup, const Filters& filters) {
  return std::make_unique<DirectConv>(setup, filters);
}

}  // namespace eightfold
