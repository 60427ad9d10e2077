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

using Float4 = float __attribute__((vector_size(16)));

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
  for (Float4 values, gradients; i + 4 <= count; i += 4) {
    std::memcpy(&values, x + i, sizeof values);
    std::memcpy(&gradients, gradient + i, sizeof gradients);
    take(values, gradients);
  }
  for (; i < count; ++i) take(Float4{x[i]}, Float4{gradient[i]});
  const float high = std::max({highs[0], highs[1], highs[2], highs[3]});
  const float low = -std::min({lows[0], lows[1], lows[2], lows[3]});
  return high > 0 && low > 0 ? std::min(high, low) : std::max(high, low);
}

// Lists the places whose value reaches `least` and has a gradient. Few do, so a vectorised pass
// marks them, and eight marks are skipped at a time.
size_t find_live(const float* x, const float* gradient, size_t positions, float least,
                 uint32_t* live) {
  constexpr size_t kBlock = 256;
  size_t count = 0;
  for (size_t start = 0; start < positions; start += kBlock) {
    const size_t size = std::min(kBlock, positions - start);
    uint8_t marks[kBlock + 8];
    for (size_t i = 0; i < size; ++i) {
      marks[i] = (std::fabs(x[start + i]) >= least) & (gradient[start + i] != 0);
    }
    std::memset(marks + size, 0, 8);
    for (size_t i = 0; i < size; i += 8) {
      uint64_t word;  // every CPU that we build for is little-endian
      for (std::memcpy(&word, marks + i, 8); word; word &= word - 1) {
        live[count++] = static_cast<uint32_t>(start + i + __builtin_ctzll(word) / 8);
      }
    }
  }
  return count;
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
  std::vector<uint32_t> live(positions + 1);

  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    const float* values = x.data() + map * positions;
    const float* gradients = gradient.data() + map * positions;
    const float least =
        std::max(thresholds[0], largest_felt(values, gradients, positions) / kDepth);
    const size_t count = find_live(values, gradients, positions, least, live.data());
    const auto rung_of = [&](float size) {
      return std::min(static_cast<int>(bits_of(size) >> kRungShift) - first_rung, rungs - 1);
    };
    uint64_t occupied[2] = {};
    for (size_t i = 0; i < count; ++i) {
      const float value = values[live[i]], size = std::fabs(value);
      const int side = static_cast<int>(bits_of(value) >> 31), k = rung_of(size);
      tails[side * rungs + k].add(gradients[live[i]], size - thresholds[k]);
      const uint64_t bit = uint64_t{1} << k, negative = -static_cast<uint64_t>(side);
      occupied[0] |= bit & ~negative;
      occupied[1] |= bit & negative;
    }
    for (int side = 0; side < 2; ++side) {
      if (!occupied[side]) continue;
      float* __restrict curve = curves.data() + (side * channels + map % channels) * rungs;
      const int lowest = __builtin_ctzll(occupied[side]);
      Tail above;
      for (int k = 63 - __builtin_clzll(occupied[side]); k >= lowest; --k) {
        above.descend(thresholds[k + 1] - thresholds[k], tails[side * rungs + k]);
        tails[side * rungs + k] = Tail{};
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
