// What rounding a tensor, and clipping it at each of a ladder of thresholds, costs the output.
// calib/effect.py explains the quantities; its test holds their plain definition.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "arrays.h"

namespace {

// A float's exponent and two leading mantissa bits number its rung: four rungs to an octave.
constexpr int kRungShift = 21;
// No range is worth having that clips a map this far below its top, so smaller values are skipped.
constexpr float kDepth = 4;

using Curves = Array<float, 3>;
using Sums = Array<double, 1>;

uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

float float_of(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

float threshold_of(int rung) { return float_of(static_cast<uint32_t>(rung) << kRungShift); }

// Sums over some elements, with g their gradient and d their distance above a threshold.
struct Tail {
  Float4 sums{};  // of g, g d, g g and g g d
  float ggdd = 0;

  void add(float gradient, float distance) {
    const float error = gradient * distance;
    sums += Float4{gradient, error, gradient * gradient, gradient * error};
    ggdd += error * error;
  }

  // Lowers the threshold by `drop`, which takes in the elements of `passed`.
  void descend(float drop, const Tail& passed) {
    ggdd += drop * (2 * sums[3] + drop * sums[2]) + passed.ggdd;
    sums += Float4{0, drop * sums[0], 0, drop * sums[2]} + passed.sums;
  }

  // At a threshold that is lower by `drop`, with no element in between.
  float cost(float drop) const {
    const float gd = sums[1] + drop * sums[0];
    return (gd * gd + ggdd + drop * (2 * sums[3] + drop * sums[2])) / 2;
  }
};

// Adds each channel's sum of squared gradients to `all`, and that where x is not zero to `live`.
void add_energies(Maps x, Maps gradient, Sums all, Sums live) {
  const size_t channels = x.shape(1), positions = x.shape(2);
  require_shapes(gradient.size() == x.size() && all.size() == channels && live.size() == channels);
  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    const float* values = x.data() + map * positions;
    const float* g = gradient.data() + map * positions;
    all.data()[map % channels] += sum_of(positions, [=](size_t i) { return g[i] * g[i]; });
    live.data()[map % channels] += sum_of(positions, [=](size_t i) {
      return float_of(bits_of(g[i] * g[i]) & -static_cast<uint32_t>(values[i] != 0));
    });
  }
}

// The largest size that the smaller side reaches where the gradient is not zero.
float largest_felt(const float* x, const float* gradient, size_t count) {
  Float4 highs{}, lows{};
  const auto take = [&](Float4 values, Float4 gradients) {
    const Float4 felt = gradients != 0 ? values : Float4{};
    highs = felt > highs ? felt : highs;
    lows = felt < lows ? felt : lows;
  };
  size_t i = 0;
  for (; i + 4 <= count; i += 4) take(four_at(x + i), four_at(gradient + i));
  for (; i < count; ++i) take(Float4{x[i]}, Float4{gradient[i]});
  const float high = std::max({highs[0], highs[1], highs[2], highs[3]});
  const float low = -std::min({lows[0], lows[1], lows[2], lows[3]});
  return high > 0 && low > 0 ? std::min(high, low) : std::max(high, low);
}

// For each byte, the numbers of its set bits, a byte each, and how many there are.
struct SetBits {
  uint64_t numbers[256] = {};
  uint8_t counts[256] = {};

  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (uint64_t bit = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) numbers[byte] |= bit << 8 * counts[byte]++;
      }
    }
  }
};
constexpr SetBits kSetBits;
constexpr size_t kBlock = 256;

// Adds a block's values that reach `least` and have a gradient to the tails of their rungs, and
// marks those in `occupied`. Which values do is random, so no branch depends on it.
void add_block(const float* x, const float* gradient, size_t size, float least, int first_rung,
               int rungs, Tail* tails, uint8_t* occupied) {
  uint8_t marks[kBlock + 8], live[kBlock + 8];
  int32_t bins[kBlock];
  float distances[kBlock];
  const float top = threshold_of(first_rung + rungs - 1);
  for (size_t i = 0; i < size; ++i) {
    const float magnitude = std::fabs(x[i]);
    const uint32_t rung = bits_of(std::min(top, magnitude)) >> kRungShift;
    marks[i] = (magnitude >= least) & (gradient[i] != 0);
    bins[i] = 2 * (rung - first_rung) + (bits_of(x[i]) >> 31);
    distances[i] = magnitude - float_of(rung << kRungShift);
  }
  std::memset(marks + size, 0, 8);
  size_t count = 0;
  for (size_t i = 0; i < size; i += 8) {
    uint64_t word;  // every CPU that we build for is little-endian
    std::memcpy(&word, marks + i, 8);
    const uint64_t byte = word * 0x0102040810204080 >> 56;  // a bit for each mark
    word = kSetBits.numbers[byte] + i * 0x0101010101010101;
    std::memcpy(live + count, &word, 8);
    count += kSetBits.counts[byte];
  }
  for (size_t i = 0; i < count; ++i) {
    const size_t at = live[i], bin = bins[at];
    tails[bin].add(gradient[at], distances[at]);
    occupied[bin] = 1;
  }
}

// curves[side][channel][k] += the cost of clipping at rung first_rung + k. Side 1 is negative.
void add_clipping_costs(Maps x, Maps gradient, int first_rung, Curves curves) {
  const size_t channels = x.shape(1), positions = x.shape(2);
  const int rungs = static_cast<int>(curves.shape(2));
  require_shapes(gradient.size() == x.size() && curves.shape(0) == 2 &&
                 curves.shape(1) == channels && first_rung >= 1 && rungs >= 1 && rungs <= 64);
  std::vector<float> thresholds(rungs + 1);
  for (int k = 0; k <= rungs; ++k) thresholds[k] = threshold_of(first_rung + k);
  std::vector<Tail> tails(2 * rungs);

  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    const float* values = x.data() + map * positions;
    const float* gradients = gradient.data() + map * positions;
    const float least =
        std::max(thresholds[0], largest_felt(values, gradients, positions) / kDepth);
    uint8_t occupied[128] = {};  // as `tails`, by rung and then by side
    for (size_t at = 0; at < positions; at += kBlock) {
      add_block(values + at, gradients + at, std::min(kBlock, positions - at), least, first_rung,
                rungs, tails.data(), occupied);
    }
    const int bottom = std::min<int>((bits_of(least) >> kRungShift) - first_rung, rungs - 1);
    for (int side = 0; side < 2; ++side) {
      int lowest = bottom, highest = rungs - 1;
      while (highest >= lowest && !occupied[2 * highest + side]) --highest;
      if (highest < lowest) continue;
      while (!occupied[2 * lowest + side]) ++lowest;
      float* __restrict curve = curves.data() + (side * channels + map % channels) * rungs;
      Tail above;
      for (int k = highest; k >= lowest; --k) {
        above.descend(thresholds[k + 1] - thresholds[k], tails[2 * k + side]);
        tails[2 * k + side] = Tail{};
        curve[k] += above.cost(0);
      }
      const float* below = thresholds.data();
      const float last = below[lowest];
      for (int k = 0; k < lowest; ++k) curve[k] += above.cost(last - below[k]);
    }
  }
}

}  // namespace

void define_tails(nanobind::module_& module) {
  module.def("add_energies", &add_energies, WithoutGil());
  module.def("add_clipping_costs", &add_clipping_costs, WithoutGil());
}
