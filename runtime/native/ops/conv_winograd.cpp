// 3x3 convolution at stride 1 as exact integer Winograd F(4x4, 3x3): 36 int16 products for each
// tile of 16 outputs, in place of 144 int8 ones.
//
// The weight transform is scaled by 24, but its last row by 6, which the output transform makes up.
// So both factors fit int16, and the result is 576 times the sum, modulo 2^32. Multiplying by the
// inverse of 9 and shifting right by 6 recovers a sum below 2^25. That holds if each filter's
// magnitudes add up to less than 2^18; otherwise the layer runs direct.
#include <numeric>

#include "../kernels/vectors.h"
#include "conv.h"

namespace eightfold {
namespace {

constexpr int kPositions = kWinogradPositions;
// Inputs less 128 times a filter must stay below 2^25.
constexpr int kMostFilterMagnitude = ((1 << 25) - 1) / 128;
// A batch of tiles shares the second-level cache with the weights if they fit. If they do not, they
// are fetched again for each batch, so it takes most of that cache.
constexpr int64_t kCachedTransformBytes = 400 << 10;
constexpr int64_t kSmallBatchBytes = 256 << 10, kLargeBatchBytes = 768 << 10;
constexpr int kFewestBatchTiles = 16;
constexpr int kPackedLanes =
    512;  // weights are transformed so many at a time, within the first cache

using Shorts = Vectors<16>::Shorts;

// 24 G, but with 6 in place of 24 in the last row, so that results stay within +-18432.
// Takes three rows of `count` int16 to six. Steps are in bytes.
void transform_weights(const int8_t* from, int64_t from_step, int8_t* to, int64_t to_step,
                       int count) {
  for (const int8_t* end = from + 2 * count; from < end; from += 16, to += 16) {
    const Shorts a = load<Shorts>(from), b = load<Shorts>(from + from_step),
                 c = load<Shorts>(from + 2 * from_step);
    store(to, 6 * a);
    store(to + to_step, -4 * (a + c + b));
    store(to + 2 * to_step, -4 * (a + c - b));
    store(to + 3 * to_step, a + 4 * c + 2 * b);
    store(to + 4 * to_step, a + 4 * c - 2 * b);
    store(to + 5 * to_step, 6 * c);
  }
}

// Each word of four int8 becomes two pairs of int16, which go `bytes` apart.
void widen_words(const int8_t* words, int bytes, int8_t* to) {
  using Words = Vectors<16>::Int;
  for (int i = 0; i < bytes; i += 16) {
    const Words word = load<Words>(words + i);
    const auto even = (Words)((Shorts)(word << 8) >> 8), odd = (Words)((Shorts)word >> 8);
    store(to + i, (even & 0xFFFF) | odd << 16);
    store(to + bytes + i, even >> 16 | (odd & 0xFFFF0000));
  }
}

// Takes the products of each two terms' weights off `excess`, which has an int32 for each channel.
void take_excess(const int8_t* terms, int count, int term_bytes, int8_t* excess) {
  using Words = Vectors<16>::Int;
  for (int i = 0; i < term_bytes; i += 16) {
    Words left = load<Words>(excess + i);
    for (int term = 0; term < count; term += 2) {
      const int8_t* at = terms + term * term_bytes + i;
#ifdef __SSE2__
      left -= (Words)__builtin_ia32_pmaddwd128(load<Shorts>(at), load<Shorts>(at + term_bytes));
#else
      const Shorts a = load<Shorts>(at), b = load<Shorts>(at + term_bytes);
      for (int c = 0; c < 4; ++c) left[c] -= a[2 * c] * b[2 * c] + a[2 * c + 1] * b[2 * c + 1];
#endif
    }
    store(excess + i, left);
  }
}

bool sums_stay_small(const Filters& filters) {
  if (filters.size <= kMostFilterMagnitude / 128) return true;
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
    const int64_t room =
        weight_bytes <= kCachedTransformBytes ? kSmallBatchBytes : kLargeBatchBytes;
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
    constexpr int kRow = 2 * kPackedLanes;
    alignas(kCacheLine) int8_t words[9 * kRow / 2] = {}, taps[9 * kRow], half[18 * kRow];
    const int most_quads = kRow / (2 * term_bytes);
    for (int quad = 0; quad < terms_ / 2; quad += most_quads) {
      const int quads = std::min(most_quads, terms_ / 2 - quad), count = quads * term_bytes;
      gather_words(filters, 0, {first, first + channels}, {quad, quad + quads}, term_bytes / 4,
                   words);
      for (int tap = 0; tap < 9; ++tap) {
        for (int at = 0; at < count; at += term_bytes) {
          widen_words(words + tap * count + at, term_bytes, taps + tap * kRow + 2 * at);
        }
      }
      for (int y = 0; y < 3; ++y)
        transform_weights(taps + 3 * y * kRow, kRow, half + y * kRow, 3 * kRow, count);
      int8_t* to = packed + excess_bytes + 2 * quad * term_bytes;
      for (int x = 0; x < 6; ++x) {
        transform_weights(half + 3 * x * kRow, kRow, to + 6 * x * panel_bytes, panel_bytes, count);
        for (int position = 6 * x; position < 6 * x + 6 && kernels_.folds_terms; ++position) {
          const int64_t at = position * panel_bytes;
          take_excess(to + at, 2 * quads, term_bytes, packed + at);
        }
      }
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
