// 3x3 convolution at stride 1 as exact integer Winograd F(4x4, 3x3): 36 int16 products for each
// tile of 16 outputs, in place of 144 int8 ones. See docs/kernels.md.
#include <numeric>

#include "conv.h"

namespace eightfold {
namespace {

constexpr int kPositions = kWinogradPositions;
// Inputs less 128 times a filter must stay below 2^25.
constexpr int kMostFilterMagnitude = ((1 << 25) - 1) / 128;
// A batch of tiles shares the second-level cache with the weights if they fit. If they do not, they
// are fetched again for each batch, so it takes most of that cache.
constexpr int64_t kCachedWeightBytes = 400 << 10;
constexpr int64_t kSmallBatchBytes = 256 << 10, kLargeBatchBytes = 768 << 10;
constexpr int kFewestBatchTiles = 16;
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
    int magnitude = 0;
    for (int i = 0; i < filters.size; ++i) magnitude += std::abs(filter[i]);
    if (magnitude > kMostFilterMagnitude) return false;
  }
  return true;
}

class WinogradConv : public ConvStep {
 public:
  WinogradConv(const Setup& setup, const Filters& filters)
      : ConvStep(setup, filters, 128),
        terms_(2 * divide_up(filters.depth, 4)),
        tiles_across_(divide_up(setup.output.width, 4)) {
    kernel = "winograd";
    row_granule = 4;
    cut_into_blocks(filters.count, kernels_.tile_vectors);
    for (int block = 0; block < blocks; ++block) weights_.push_back(pack(setup, filters, block));

    tile_bytes_ = 4 * round_up(terms_, kernels_.lanes);
    const int64_t transformed = kPositions * tile_bytes_, products = kPositions * block_bytes(0);
    const int64_t room = weight_bytes <= kCachedWeightBytes ? kSmallBatchBytes : kLargeBatchBytes;
    batch_ = std::max(kFewestBatchTiles, int(room / (transformed + products)));
    // A strip of rows is padded at a time, and holds a few batches, so that few tiles are left
    // over.
    const int tiles_down = divide_up(setup.output.height, 4);
    strip_rows_ = 4 * std::min(tiles_down, divide_up(3 * batch_, tiles_across_));
    batch_ = std::min(batch_, strip_rows_ / 4 * tiles_across_);
    const int pitch = setup.inputs[0].pitch;
    row_bytes_ = (4 * tiles_across_ + 2) * pitch;
    for (int y = 0; y < strip_rows_; y += 4) {
      for (int x = 0; x < tiles_across_; ++x)
        tile_starts_.push_back(y * row_bytes_ + 4 * x * pitch);
    }
    // An odd number of cache lines apart, the positions of a tile fall into different cache sets.
    const auto spaced = [](int bytes) { return (divide_up(bytes, kCacheLine) | 1) * kCacheLine; };
    input_position_bytes_ = spaced(batch_ * tile_bytes_);
    product_position_bytes_ = spaced(batch_ * block_bytes(0));
    products_at_ = kPositions * input_position_bytes_;
    excess_at_ = products_at_ + kPositions * product_position_bytes_;
    padded_at_ = excess_at_ + round_up(batch_ * kPositions * 4, kCacheLine);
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
        run_batch(task, rows, {first, first + count});
        first += count;
      }
    }
  }

 private:
  int block_bytes(int block) const { return vectors(block) * kernels_.lanes * 4; }

  void run_batch(const Task& task, Range rows, Range tiles) const {
    const int width = task.output.width;
    uint8_t* products = task.scratch + products_at_;
    const Transformed transformed{task.scratch, tile_bytes_, input_position_bytes_,
                                  reinterpret_cast<int32_t*>(task.scratch + excess_at_)};
    kernels_.winograd_input({task.scratch + padded_at_, &tile_starts_[tiles.begin],
                             task.inputs[0].pitch, row_bytes_, tiles.size(), terms_, transformed});
    for (int block = task.blocks.begin; block < task.blocks.end; ++block) {
      kernels_.winograd_product({transformed, tiles.size(), terms_, vectors(block), weights_[block],
                                 products, product_position_bytes_});
      const Output output = output_at(task, rows.begin, block);
      for (int tile = tiles.begin; tile < tiles.end; ++tile) {
        const int y = tile / tiles_across_ * 4, x = tile % tiles_across_ * 4;
        kernels_.winograd_output(
            {products + (tile - tiles.begin) * block_bytes(block), product_position_bytes_,
             bias_ + first_channel(block), vectors(block), y * width + x, width,
             std::min(4, rows.size() - y), std::min(4, width - x)},
            output);
      }
    }
  }

  // As WinogradProduct describes. A position is 6 * column + row.
  const int8_t* pack(const Setup& setup, const Filters& filters, int block) {
    const int first = first_channel(block), term_bytes = block_bytes(block);
    const int channels = std::min(term_bytes / 4, filters.count - first);
    const int excess_bytes = kernels_.folds_terms ? term_bytes : 0;
    const int64_t panel_bytes = excess_bytes + int64_t{terms_} * term_bytes;
    int8_t* packed = setup.constants.allocate<int8_t>(kPositions * panel_bytes);
    weight_bytes += kPositions * panel_bytes;
    int16_t taps[9][kFilterLanes] = {}, half[18][kFilterLanes], done[2][kPositions][kFilterLanes];
    uint32_t excess[kPositions][kFilterLanes / 2] = {};
    for (int term = 0; term < terms_; ++term) {
      for (int lane = 0; lane < 2 * channels; ++lane) {
        const int input = 2 * term + lane % 2;
        const int8_t* filter =
            filters.of(first + lane / 2) + 9 * std::min(input, filters.depth - 1);
        for (int tap = 0; tap < 9; ++tap) taps[tap][lane] = input < filters.depth ? filter[tap] : 0;
      }
      for (int y = 0; y < 3; ++y) transform_weights(taps + 3 * y, 1, half + y, 3);
      for (int x = 0; x < 6; ++x) transform_weights(half + 3 * x, 1, done[term % 2] + 6 * x, 1);
      for (int position = 0; position < kPositions; ++position) {
        std::memcpy(packed + position * panel_bytes + excess_bytes + term * term_bytes,
                    done[term % 2][position], term_bytes);
        if (term % 2 == 0 || !kernels_.folds_terms) continue;
        const int16_t *a = done[0][position], *b = done[1][position];
        for (int c = 0; c < kFilterLanes / 2; ++c) {
          excess[position][c] -= a[2 * c] * b[2 * c] + a[2 * c + 1] * b[2 * c + 1];
        }
      }
    }
    for (int position = 0; position < kPositions; ++position) {
      std::memcpy(packed + position * panel_bytes, excess[position], excess_bytes);
    }
    return packed;
  }

  const int terms_, tiles_across_;
  int batch_, strip_rows_, row_bytes_;
  int tile_bytes_, input_position_bytes_, product_position_bytes_;
  int products_at_, excess_at_, padded_at_;  // in the scratch, after the transformed inputs
  std::vector<const int8_t*> weights_;
  std::vector<int32_t> tile_starts_;
};

// Compares rough costs, in units of one dot product instruction.
bool pays(const Setup& setup, const Filters& filters) {
  constexpr int kFewestTiles = 12;  // the weights grow eightfold, and have to be fetched
  const Kernels& kernels = setup.kernels;
  const Tensor& output = setup.output;
  const bool emulates_dot = kernels.needs_pair_rule || kernels.to_signed;
  const double byte_term = emulates_dot ? 2.7 : 1;
  const double short_term = emulates_dot ? 2 : kernels.folds_terms ? 0.72 : 1;
  const double transform = kernels.folds_terms ? 380 : 480;  // of one vector, in or out

  const double tiles = double(divide_up(output.height, 4)) * divide_up(output.width, 4);
  const double inputs = divide_up(filters.depth, 2 * kernels.lanes);
  const double outputs = divide_up(filters.count, kernels.lanes);
  const double terms = divide_up(filters.depth, 4);
  const double direct = output.pixels() * outputs * 9 * terms * byte_term;
  const double winograd =
      tiles * (outputs * kPositions * 2 * terms * short_term + (inputs + outputs) * transform);
  return tiles >= kFewestTiles && filters.depth <= 4096 && winograd < direct;
}

}  // namespace

std::unique_ptr<Step> make_winograd_conv(const Setup& setup, const Filters& filters) {
  const auto is_plain = [](const Span& s) {
    return s.kernel == 3 && s.stride == 1 && s.dilation == 1;
  };
  const bool possible = setup.kernels.winograd_product && is_plain(filters.window.rows) &&
                        is_plain(filters.window.columns) && filters.groups == 1 &&
                        filters.parts == 1;
  if (!possible || !pays(setup, filters) || !sums_stay_small(filters)) return nullptr;
  return std::make_unique<WinogradConv>(setup, filters);
}

}  // namespace eightfold
