// What the three ways of convolving share: the checked node, the epilogue and the weight panels.
#pragma once

#include "window.h"

namespace eightfold {

// A "conv" node's weights. Valid only while the executable is made.
struct Filters {
  explicit Filters(const Setup& setup);

  // [depth][rows][columns] of one output channel.
  const int8_t* of(int channel, int part = 0) const {
    return weights + (int64_t{part} * count + channel) * size;
  }

  Window window;
  int count, groups, depth;
  int size;   // weights in one filter
  int parts;  // weights beyond int8 come as several int8 arrays that add up to them
  const int8_t* weights;
};

// Fills to[tap][quad][width][4] with some outputs' weights for some quads of input channels, and
// with zeros for channels past the last. Needs: one group.
void gather_words(const Filters& filters, int part, Range outputs, Range quads, int width,
                  int8_t* to);

// Collects the terms of one panel.
class PanelBuilder {
 public:
  explicit PanelBuilder(const Setup& setup, bool pairs_terms = false)
      : setup_(setup), pairs_terms_(pairs_terms) {}

  // Returns zeroed weights[offsets.size()][vectors * lanes][4] to fill in.
  int8_t* start(int vectors, const std::vector<int32_t>& offsets);

  // Drops terms that are all zero. Where the kernels need the pair rule and a term breaks it, that
  // term becomes two that keep it, so the result is exact for any weights.
  // `may_join` is for `convolve`, which alone takes couples of terms.
  Panel finish(const int32_t* bias, bool may_join = false);

  // Keeps every term in its place.
  Panel finish_whole(const int32_t* bias);

 private:
  Panel finish_in_runs(const int32_t* bias);

  const Setup& setup_;
  const bool pairs_terms_;
  int vectors_ = 0;
  std::vector<int32_t> offsets_;
  std::vector<int8_t> weights_;
  std::vector<uint8_t> masses_;
};

class ConvStep : public Step {
 public:
  Range rows_read(Range rows) const final { return window_.rows_read(rows); }

 protected:
  // `centre` is what the kernels themselves take off every input code.
  ConvStep(const Setup& setup, const Filters& filters, int centre = 0);

  // Cuts the output channels into blocks of up to `most` vectors, as evenly as it can.
  void cut_into_blocks(int channels, int most);
  int first_channel(int block) const { return edges_[block] * kernels_.lanes; }
  int vectors(int block) const { return edges_[block + 1] - edges_[block]; }
  int64_t bytes_of(const Panel& panel) const {
    return int64_t{panel.terms} * panel.vectors * kernels_.lanes * 4;
  }

  // Pixel 0 of the result is the start of `row`.
  Output output_at(const Task& task, int row, int block) const;

  const Kernels& kernels_;
  const Window window_;
  const uint8_t input_zero_;
  const int32_t* bias_;  // with the input's zero point folded in

 private:
  Output output_{};
  std::vector<int> edges_;
};

// Whether each pair of weights, times any two codes, adds up within int16.
bool keeps_pair_rule(const int8_t* weights, int size);

Addition addition_of(const Node& node);

std::unique_ptr<Step> make_direct_conv(const Setup& setup, const Filters& filters);
// These return null unless they suit the layer.
std::unique_ptr<Step> make_depthwise_conv(const Setup& setup, const Filters& filters);
std::unique_ptr<Step> make_sliding_conv(const Setup& setup, const Filters& filters);  // depthwise
std::unique_ptr<Step> make_winograd_conv(const Setup& setup, const Filters& filters);

}  // namespace eightfold
