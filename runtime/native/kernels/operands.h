// The arguments of the kernels that lie between convolutions. Pitches are in bytes, and each kernel
// may write up to the end of a pixel's last granule.
#pragma once

#include "kernels.h"

namespace eightfold {

// Where a kernel with one input reads and writes.
struct PixelRun {
  const uint8_t* input;
  uint8_t* output;
  ptrdiff_t input_pitch, output_pitch;
  int pixels, channels;
};

// Bytes of one output granule: those whose `picks` are below 16 come from input[offset + pick].
struct ChannelPiece {
  static constexpr uint8_t kNone = 0x80;
  uint8_t picks[kChannelGranule];
  int32_t offset;
  int32_t ends_granule;
};

// code = rounding(float((input - zero) * (other - other_zero)) * ratio)
struct Factor {
  const uint8_t* other;
  ptrdiff_t pitch;
  bool one_channel;  // its one code meets every channel of the input
  int zero, other_zero;
  float ratio;
  Rounding rounding;
};

// gate = rounding(fma(input - zero, weights[channel], bias[channel]) * multiplier[channel])
struct Gate {
  const float* weights;
  const float* bias;
  const float* multiplier;
  int zero;
  Rounding rounding;
};

// code = rounding(float(input - zero) * (input < zero ? below[channel] : above))
struct Slopes {
  const float* below;
  ptrdiff_t step;  // floats from one pixel's slopes to the next one's
  float above;
  int zero;
  Rounding rounding;
};

// uint8 codes, or int32 if they are wide. A pitch of 0 repeats one pixel.
struct Operand {
  const uint8_t* data;
  ptrdiff_t pitch;
  bool is_wide;
  int zero;
};

// output = rounding of one Formula. The arrays have an entry for each channel.
struct Mixture {
  Operand a, b;
  uint8_t* output;
  ptrdiff_t output_pitch;
  bool is_wide;
  int pixels, channels;
  const float* ratios;
  const float* offsets;
  const int32_t* carries;
  const float* gains;
  float other_ratio;
  Rounding rounding;
};

// Output x is left + (right - left) * weights[x], where left and right are the input's pixels
// columns[2x] and columns[2x + 1] as clamp(float(input - zero) * scale + addend, low, high).
// Pixels are written in order, each in whole vectors.
struct StretchRow {
  const uint8_t* input;
  ptrdiff_t pitch;
  bool is_sums;
  int zero;
  const float* scale;
  const float* addend;
  float low, high;
  const int32_t* columns;
  const float* weights;
  int width, channels;
  float* output;
  ptrdiff_t step;  // floats from one output pixel to the next
};

// top + (bottom - top) * weight. Reads whole vectors.
struct BlendRows {
  const float* top;
  const float* bottom;
  float weight;
  int count;
};

// So many codes can be added up in 32 bits.
constexpr int kMostSummed = 1 << 15;

// code = rounding(fma((input - centre) * inverse, gains[channel], shifts[channel]))
struct Normalisation {
  Operand input;
  uint8_t* output;
  ptrdiff_t output_pitch;
  bool is_wide;
  int pixels, channels;
  bool centres;  // on the mean, and otherwise on the input's zero
  float epsilon;
  const float* gains;
  const float* shifts;
  Rounding rounding;
};

// The codes of row i start at data + starts[i]. Each counts as the int16 (code - zero) >> shift.
struct Rows {
  const uint8_t* data;
  const int32_t* starts;
  int count, length;
  bool is_wide;
  int zero, shift;
};

// Rows at a time, and what their lengths are padded to in scratch memory: the widest panel.
constexpr int kRowBlock = 30, kRowGranule = 64;

// output[i][j] = rounding(float(left row i . right row j) * ratio). Writes nothing more.
// With padded lengths, `packed` holds right's int16, `shorts` a block of left's, and `sums` a block
// of results.
struct RowProduct {
  Rows left, right;
  float ratio;
  uint8_t* output;
  ptrdiff_t output_pitch;
  bool is_wide;
  Rounding rounding;
  uint8_t* packed;
  int16_t* shorts;
  float* sums;
};

// Makes a RowProduct's results the scores, in octaves, that weigh the rows of `values`.
// `packed` holds their int16, `weights` a block of each query's, and `sums` a block of results.
struct Attention {
  Rows values;
  const float* mask;  // or null. Row i's starts at mask + mask_starts[i]
  const int32_t* mask_starts;
  float ratio, offset;  // from a weighted mean to the output's steps
  uint8_t* packed;
  int16_t* weights;
  float* sums;
};

}  // namespace eightfold
