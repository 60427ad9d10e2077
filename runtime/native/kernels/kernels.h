// What an instruction set provides: one table of kernels, and the plain arguments that they take.
// Kernels never check, allocate or throw. The steps in ops/ validate everything beforehand.
#pragma once

#include <cstddef>
#include <cstdint>

namespace eightfold {

// Pixels are padded to this many channels. Kernels may write junk to the padding.
constexpr int kChannelGranule = 16;
// Kernels may read, and ignore, this many bytes past the last channel of any pixel.
constexpr int kOverRead = 64;
// 16-bit codes are called wide, and held in int32.
constexpr int kHighestWideCode = 65535;

// code = clamp(round_half_even(steps) + zero, low, high)
struct Rounding {
  int zero, low, high;
};

// code = rounding(fma(a, a_ratio, fma(b, b_ratio, offset)))
struct Addition {
  float a_ratio, b_ratio, offset;
  Rounding rounding;
};

enum class Epilogue {
  kSums,     // stores the int32 sums
  kCodes,    // stores rounding(sums * multiplier)
  kAddAsA,   // those codes are the addition's a, and `other` is its b
  kAddAsB,   // `other` is a, and those codes are b
  kAddSums,  // the sums are a, with `multiplier` as their ratios, and `other` is b
};

// Where sums go. Pointers are at the first channel of the panel, and pitches are in bytes.
struct Output {
  Epilogue epilogue;
  uint8_t* data;
  ptrdiff_t pitch;
  const float* multiplier;
  Rounding rounding;
  const uint8_t* other;
  ptrdiff_t other_pitch;
  Addition addition;
};

// The weights of `vectors` vectors of output channels. A term is four bytes of input for each
// channel: term t lies offsets[t] bytes from a pixel's start, and meets weights[t][channel][4].
struct Panel {
  const int8_t* weights;
  const int32_t* offsets;
  const int32_t* bias;
  int terms;
  int vectors;
  int couples = 0;  // under the pair rule: so many first terms can be added, two by two, in int16
};

// Pixel i starts at input + starts[i]. Its bias plus all its terms go to output pixel places[i].
struct Product {
  const uint8_t* input;
  const int32_t* starts;
  const int32_t* places;
  int pixels;
  Panel panel;
  Output output;
  // Memory to draw into the cache on the way: the weights that are needed next.
  const int8_t* upcoming;
  ptrdiff_t upcoming_bytes;
};

constexpr int kTileRows = 16, kTileRowBytes = 64;

// Row i of a tile lies i steps from its start. Those with a bit in `rows` are pixels.
struct PixelTile {
  int32_t start;
  uint32_t rows;
};

// A Product on a matrix unit, for panels whose channels follow one another. The tiles' first
// `pixels` go to output pixels 0, 1, 2... Needs: terms that adjoin in runs of `run`.
// Reads all the rows of a tile, whether or not they are pixels.
struct TileProduct {
  const uint8_t* input;
  ptrdiff_t step;
  const PixelTile* tiles;
  int pixels;
  const Panel* panels;
  int panel_count, run;
  Output output;
  bool is_cold;  // the weights are not in the cache yet
};

// quads[q][channel][j] = row[q * step + j - left][channel], or fill[channel] outside the row.
struct Interleave {
  const uint8_t* row;
  const uint8_t* fill;
  ptrdiff_t pitch;
  int width, left, step, count, vectors;
  uint8_t* quads;
};

// `rows` rows of a depthwise convolution. Above `input` lie `rows_above` rows of `fill`, and more
// below its `input_rows`. A byte's taps are at first_tap, first_tap + tap_step... from it.
// `constants` repeat every `period` columns, and hold for each, in the order of V::unpack, four
// vectors of multipliers, four of bias, and four for each quad of taps in each kernel row.
// Needs: an epilogue of kCodes, kAddAsA or kAddAsB. Reads and writes nothing outside the rows.
struct Slide {
  const uint8_t* input;
  ptrdiff_t input_row_bytes, output_row_bytes, first_tap, tap_step;
  int rows, rows_above, input_rows;
  uint32_t fill;
  const uint8_t* constants;
  int period;
  Output output;
};

constexpr int kWinogradPositions = 36;

// Tiles of input after Winograd's transform: `terms` pairs of int16 at each position of each tile.
struct Transformed {
  uint8_t* data;
  ptrdiff_t tile_bytes, position_bytes;
  int32_t* excess;  // [tile][position], if the kernels fold terms
};

// Transforms the 6x6 pixels at input + starts[tile], less 128. Writes whole vectors.
struct WinogradInput {
  const uint8_t* input;
  const int32_t* starts;
  ptrdiff_t pitch, row_bytes;
  int tiles, terms;
  Transformed transformed;
};

// weights[position][term][channel][2] are int16, and `terms` is even. If the kernels fold terms,
// each position starts with minus its excess, as int32. Writes products[position][tile][channel].
struct WinogradProduct {
  Transformed transformed;
  int tiles, terms, vectors;
  const int8_t* weights;
  uint8_t* products;
  ptrdiff_t position_bytes;
};

// The products of one tile become rows x columns output pixels.
struct WinogradOutput {
  const uint8_t* products;
  ptrdiff_t position_bytes;
  const int32_t* bias;
  int vectors;
  int place, width, rows, columns;
};

// One axis of a sliding window: tap k of output i reads input i * stride + k * dilation - before.
struct Span {
  int kernel, stride, dilation, before;
};

// One row of a pool. `input` is the first of the `rows` rows that the window finds inside.
struct PoolRow {
  const uint8_t* input;
  ptrdiff_t pitch, row_step;
  int rows, width, channels;
  Span columns;
  uint8_t* output;
  ptrdiff_t output_pitch;
  int output_width;
  int zero;                  // the rest is for averages
  const float* multipliers;  // one for each output pixel
  Rounding rounding;
  bool reads_wide, writes_wide;
};

// A pitch of 0 repeats one pixel.
struct AddPixels {
  const uint8_t* a;
  const uint8_t* b;
  uint8_t* output;
  ptrdiff_t a_pitch, b_pitch, output_pitch;
  int pixels, channels;
  bool a_is_sums;
  const float* a_ratios;  // for sums
  Addition addition;
};

// code = rounding((x * multiplier + addend) / scale). Reads and writes nothing extra.
struct QuantizePixels {
  const float* input;
  ptrdiff_t plane;  // floats from one channel to the next; 0 if channels are interleaved
  int pixels, channels;
  const float* multiplier;  // per channel; if interleaved, per element
  const float* addend;
  float scale;
  int zero;
  uint8_t* output;
  ptrdiff_t pitch;
};

// output[channel * plane + pixel] = clamp(float(x - zero) * scale[channel] + addend[channel])
struct DequantizePixels {
  const uint8_t* input;
  ptrdiff_t pitch;
  bool is_sums;
  int pixels, channels, zero;
  const float* scale;
  const float* addend;
  float low, high;
  float* output;
  ptrdiff_t plane;
};

// What a Mixture computes, with x and y as its operands less their zeros, in float.
enum class Formula {
  kAffine,   // fma(x, ratio, offset)
  kSlopes,   // x * (x < 0 ? ratio : other_ratio)
  kSum,      // fma(x, ratio, fma(y, other_ratio, offset))
  kProduct,  // x * y * ratio
  kBytes,    // with s = 256 * a + b + carry: fma(fma(s >> 8, 256, s & 255), ratio, offset)
  kGelu,     // gelu(fma(a, ratio, offset)) * gain, where a is sums
};
constexpr int kFormulas = 6;

// These are in operands.h.
struct Attention;
struct BlendRows;
struct ChannelPiece;
struct Factor;
struct Gate;
struct Mixture;
struct Normalisation;
struct PixelRun;
struct RowProduct;
struct Slopes;
struct StretchRow;

struct Kernels {
  int lanes;         // int32 lanes in a vector
  int tile_vectors;  // the widest panel
  int tile_pixels;
  bool needs_pair_rule;  // adjacent products are added in int16, and saturate
  bool folds_terms;      // Winograd takes two terms in one multiplication

  // Only for Arm: see ops/conv_runs.cpp.
  int weight_run;    // if not 0, a vector's weights take this many bytes from each channel in turn
  bool pairs_terms;  // `convolve` takes terms two at a time, the second four bytes after the first
  // If not null, `convolve` needs int8 codes, made by this, and `interleave` makes them too.
  // Works in place as well, on whole runs of kOverRead bytes.
  void (*to_signed)(const uint8_t* from, ptrdiff_t size, uint8_t* to);

  void (*convolve)(const Product&);            // channels share a term's bytes; places count up
  void (*depthwise)(const Product&);           // each channel has its own four, from `interleave`
  void (*convolve_tiles)(const TileProduct&);  // null without a matrix unit
  void (*interleave)(const Interleave&);
  void (*slide[3])(const Slide&);       // for 1x1, 3x3 and 5x5; any may be null
  void (*slide_halving)(const Slide&);  // for 3x3 at stride 2, and Epilogue::kCodes; may be null

  // All three are null where Winograd does not pay.
  void (*winograd_input)(const WinogradInput&);
  void (*winograd_product)(const WinogradProduct&);
  void (*winograd_output)(const WinogradOutput&, const Output&);

  void (*max_pool)(const PoolRow&);
  void (*average_pool)(const PoolRow&);
  void (*add)(const AddPixels&);
  void (*quantize)(const QuantizePixels&);
  void (*dequantize)(const DequantizePixels&);

  void (*lookup)(const PixelRun&, const uint8_t* table);
  void (*select_channels)(const PixelRun&, const ChannelPiece* pieces, int count);
  void (*multiply_codes)(const PixelRun&, const Factor&);
  void (*gate_codes)(const PixelRun&, const Gate&);
  void (*apply_gate)(const PixelRun&, const Gate&, const Factor&);  // the gate is `other`
  void (*prelu)(const PixelRun&, const Slopes&);
  void (*stretch_row)(const StretchRow&);
  void (*blend_to_codes)(const BlendRows&, const Rounding&, uint8_t* output);
  void (*blend_to_floats)(const BlendRows&, float* output);

  // For wide codes.
  void (*mix[kFormulas])(const Mixture&);
  void (*split_bytes)(const uint8_t* codes, ptrdiff_t count, uint8_t* high, uint8_t* low);
  void (*quantize_wide)(const QuantizePixels&);
  void (*max_pool_wide)(const PoolRow&);
  void (*average_pool_wide)(const PoolRow&);
  void (*blend_to_wide)(const BlendRows&, const Rounding&, uint8_t* output);

  // For codes of either width.
  void (*normalise_pixels)(const Normalisation&);
  void (*normalise_channels)(const Normalisation&, const float* centres, const float* inverses);
  void (*add_moments)(const Normalisation&, int64_t* sums, int64_t* squares);
  void (*multiply_rows)(const RowProduct&);
  void (*attend)(const RowProduct&, const Attention&);
};

}  // namespace eightfold
