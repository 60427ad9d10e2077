// 3x3 convolution at stride 1 as exact integer Winograd F(4x4, 3x3): 36 int16 products for each
// tile of 16 outputs, in place of 144 int8 ones. See docs/kernels.md.
#include <numeric>

#include "conv.h"

namespace eightfold {
namespace {

constexpr int kPositions = 36;
// The true sum must stay below 2^25 for inputs up to 255.
constexpr int kMostWeightOfOneSign = ((1 << 25) - 1) / 255;
// Tiles that are transformed together: few if the weights stay in the second-level cache, and as
// many as that cache holds if they have to be fetched again for each batch.
constexpr int64_t kCachedWeightBytes = 400 << 10;
constexpr int kSmallBatch = 12;
constexpr int64_t kLargeBatchBytes = 640 << 10;
constexpr int kFilterLanes = 128;

// 24 G, but with 6 in place of 24 in the last row, so that results stay within +-18432.
void transform_weights(const int16_t (*g)[kFilterLanes], int g_step, int16_t (*out)[kFilterLanes],
                       int out_step) {
  int16_t rows[6][kFilterLanes];
  for (int i = 0; i < kFilterLanes; ++i) {
    const int a = g[0][i], b = g[g_step][i], c = g[2 * g_step][i];
    rows[0][i] = int16_t(6 * a);
    rows[1][i] = int16_t(-4 * (a + b + c));
    rows[2][i] = int16_t(-4 * (a - b + c));
    rows[3][i] = int16_t(a + 2 * b + 4 * c);
    rows[4][i] = int16_t(a - 2 * b + 4 * c);
    rows[5][i] = int16_t(6 * c);
  }
  for (int row = 0; row < 6; ++row) std::memcpy(out[row * out_step], rows[row], sizeof rows[row]);
}

bool sums_stay_small(const Filters& filters) {
  for (int channel = 0; channel < filters.count; ++channel) {
    const int8_t* filter = filters.of(channel);
    int total = 0, magnitude = 0;
    for (int i = 0; i < filters.size; ++i) total += filter[i], magnitude += std::abs(filter[i]);
    if (magnitude + std::abs(total) > 2 * kMostWeightOfOneSign) return false;
  }
  return true;
}

class WinogradConv : public ConvStep {
 public:
  WinogradConv(const Setup& setup, const Filters& filters)
      : ConvStep(setup, filters),
        depth_(round_up(filters.depth, 2 * kernels_.lanes)),
        terms_(divide_up(filters.depth, 2)),
        tiles_across_(divide_up(setup.output.width, 4)) {
    kernel = "winograd";
    row_granule = 4;
    cut_into_blocks(filters.count, kernels_.tile_vectors);
    offsets_.resize(terms_);
    for (int term = 0; term < terms_; ++term) offsets_[term] = 4 * term;
    no_bias_ = setup.constants.allocate<int32_t>(kFilterLanes);
    for (int block = 0; block < blocks; ++block) weights_.push_back(pack(setup, filters, block));

    const int64_t transformed = kPositions * depth_ * 2, products = kPositions * block_bytes(0);
    batch_ = weight_bytes <= kCachedWeightBytes
                 ? kSmallBatch
                 : std::max(kSmallBatch, int(kLargeBatchBytes / (transformed + products)));
    // A strip of rows is padded at a time, and holds a few batches, so that few tiles are left
    // over.
    const int tiles_down = divide_up(setup.output.height, 4);
    strip_rows_ = 4 * std::min(tiles_down, divide_up(4 * batch_, tiles_across_));
    batch_ = std::min(batch_, strip_rows_ / 4 * tiles_across_);
    const int pitch = setup.inputs[0].pitch;
    row_bytes_ = (4 * tiles_across_ + 2) * pitch;
    for (int y = 0; y < strip_rows_; y += 4) {
      for (int x = 0; x < tiles_across_; ++x)
        tile_starts_.push_back(y * row_bytes_ + 4 * x * pitch);
    }
    for (int tile = 0; tile < batch_; ++tile) {
      starts_.push_back(int(tile * (transformed)));
      places_.push_back(tile);
    }
    products_at_ = batch_ * transformed;
    padded_at_ = products_at_ + batch_ * products;
    scratch_bytes = padded_at_ + (strip_rows_ + 2) * int64_t{row_bytes_} + kOverRead;
  }

  void run(const Task& task) const noexcept override {
    const View& input = task.inputs[0];
    const int strip =
        round_up(divide_up(task.rows.size(), divide_up(task.rows.size(), strip_rows_)), 4);
    for (int y = task.rows.begin; y < task.rows.end; y += strip) {
      const Range rows{y, std::min(y + strip, task.rows.end)};
      const int tiles_down = divide_up(rows.size(), 4), tiles = tiles_down * tiles_across_;
      copy_padded(input, y - window_.rows.before, -window_.columns.before, 4 * tiles_down + 2,
                  4 * tiles_across_ + 2, rows_read(rows).end, input_zero_,
                  task.scratch + padded_at_);
      for (int first = 0, batches = divide_up(tiles, batch_); batches > 0; --batches) {
        const int count = (tiles - first) / batches;
        run_batch(task, rows, {first, first + count}, y == task.rows.begin && first == 0);
        first += count;
      }
    }
  }

 private:
  int block_bytes(int block) const { return vectors(block) * kernels_.lanes * 4; }

  void run_batch(const Task& task, Range rows, Range tiles, bool is_first) const {
    const int width = task.output.width;
    uint8_t* products = task.scratch + products_at_;
    kernels_.winograd_input({task.scratch + padded_at_, &tile_starts_[tiles.begin],
                             task.inputs[0].pitch, row_bytes_, tiles.size(), depth_,
                             reinterpret_cast<int16_t*>(task.scratch)});
    for (int block = task.blocks.begin; block < task.blocks.end; ++block) {
      const Panel panel{weights_[block], offsets_.data(), no_bias_, terms_, vectors(block)};
      const int64_t panel_bytes = bytes_of(panel), tile_bytes = kPositions * block_bytes(block);
      Product product{
          task.scratch, starts_.data(), places_.data(), tiles.size(), panel, {}, nullptr, 0};
      product.output.data = products;
      product.output.pitch = tile_bytes;
      if (is_first || weight_bytes > kCachedWeightBytes) product.upcoming_bytes = panel_bytes;
      for (int position = 0; position < kPositions; ++position) {
        product.upcoming = product.panel.weights + panel_bytes;
        kernels_.winograd_product(product);
        product.input += depth_ * 2;
        product.panel.weights += panel_bytes;
        product.output.data += block_bytes(block);
      }
      const Output output = output_at(task, rows.begin, block);
      for (int tile = tiles.begin; tile < tiles.end; ++tile) {
        const int y = tile / tiles_across_ * 4, x = tile % tiles_across_ * 4;
        const auto* own = reinterpret_cast<int32_t*>(products + (tile - tiles.begin) * tile_bytes);
        kernels_.winograd_output({own, bias_ + first_channel(block), vectors(block), y * width + x,
                                  width, std::min(4, rows.size() - y), std::min(4, width - x)},
                                 output);
      }
    }
  }

  // int16 [position][term][channel][2], where position is 6 * column + row.
  const int8_t* pack(const Setup& setup, const Filters& filters, int block) {
    const int first = first_channel(block), term_bytes = block_bytes(block);
    const int channels = std::min(term_bytes / 4, filters.count - first);
    const int64_t panel_bytes = int64_t{terms_} * term_bytes;
    int8_t* packed = setup.constants.allocate<int8_t>(kPositions * panel_bytes);
    weight_bytes += kPositions * panel_bytes;
    int16_t taps[9][kFilterLanes] = {}, half[18][kFilterLanes], done[kPositions][kFilterLanes];
    for (int term = 0; term < terms_; ++term) {
      for (int lane = 0; lane < 2 * channels; ++lane) {
        const int input = 2 * term + lane % 2;
        const int8_t* filter = filters.of(first + lane / 2) + 9 * input;
        for (int tap = 0; tap < 9; ++tap) taps[tap][lane] = input < filters.depth ? filter[tap] : 0;
      }
      for (int y = 0; y < 3; ++y) transform_weights(taps + 3 * y, 1, half + y, 3);
      for (int x = 0; x < 6; ++x) transform_weights(half + 3 * x, 1, done + 6 * x, 1);
      for (int position = 0; position < kPositions; ++position) {
        std::memcpy(packed + position * panel_bytes + term * term_bytes, done[position],
                    term_bytes);
      }
    }
    return packed;
  }

  const int depth_, terms_, tiles_across_;
  int batch_, strip_rows_, row_bytes_;
  int64_t products_at_, padded_at_;  // in the scratch, after the transformed inputs
  const int32_t* no_bias_;
  std::vector<const int8_t*> weights_;
  std::vector<int32_t> offsets_, tile_starts_, starts_, places_;
};

// The weights grow eightfold, so they must serve enough tiles; and tiles must be mostly full.
bool pays(const Setup& setup, const Filters& filters) {
  const int64_t tiles =
      divide_up(setup.output.height, 4) * int64_t{divide_up(setup.output.width, 4)};
  const double filled = double(setup.output.pixels()) / (16 * tiles);
  return filters.depth >= 16 && filters.depth <= 4096 && tiles >= 12 && filled >= 0.65;
}

}  // namespace

std::unique_ptr<Step> make_winograd_conv(const Setup& setup, const Filters& filters) {
  const auto is_plain = [](const Span& s) {
    return s.kernel == 3 && s.stride == 1 && s.dilation == 1;
  };
  const bool possible = setup.kernels.winograd_product && is_plain(filters.window.rows) &&
                        is_plain(filters.window.columns) && filters.groups == 1 &&
                        filters.parts == 1 && (setup.output.type == Type::kUint8 || setup.addition);
  if (!possible || !pays(setup, filters) || !sums_stay_small(filters)) return nullptr;
  return std::make_unique<WinogradConv>(setup, filters);
}

}  // namespace eightfold
