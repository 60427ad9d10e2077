// What rounding a tensor, and clipping it at each of a ladder of thresholds, costs the output.
// calib/effect.py explains the quantities; its test holds their plain definition.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace nb = nanobind;

namespace {

// A float's exponent and two leading mantissa bits number its rung: four rungs to an octave.
constexpr int kRungShift = 21;
// No range is worth having that clips a map this far below its top, so smaller values are skipped.
constexpr float kDepth = 4;
constexpr size_t kLanes = 16;

using Maps = nb::ndarray<const float, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Curves = nb::ndarray<float, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Sums = nb::ndarray<double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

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

// Sums over some elements, with d their distance above a threshold.
struct Tail {
  float g = 0, gd = 0, gg = 0, ggd = 0, ggdd = 0;

  void add(float gradient, float distance) {
    const float error = gradient * distance;
    g += gradient;
    gd += error;
    gg += gradient * gradient;
    ggd += gradient * error;
    ggdd += error * error;
  }

  // Lowers the threshold by `drop`, which takes in the elements of `passed`.
  void descend(float drop, const Tail& passed) {
    ggdd += drop * (2 * ggd + drop * gg) + passed.ggdd;
    ggd += drop * gg + passed.ggd;
    gd += drop * g + passed.gd;
    gg += passed.gg;
    g += passed.g;
  }

  float cost() const { return (gd * gd + ggdd) / 2; }
};

// Separate partial sums let the compiler vectorise without reordering anything.
template <typename Term>
float sum_of(size_t count, Term term) {
  float lanes[kLanes] = {}, sum = 0;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
  }
  for (; i < count; ++i) sum += term(i);
  for (float lane : lanes) sum += lane;
  return sum;
}

// Adds each channel's sum of squared gradients to `all`, and that where x is not zero to `live`.
void add_energies(Maps x, Maps gradient, Sums all, Sums live) {
  const size_t channels = x.shape(1), positions = x.shape(2);
  if (gradient.size() != x.size() || all.size() != channels || live.size() != channels) {
    throw std::invalid_argument("the arrays' shapes do not match");
  }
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
  int32_t high = 0, low = 0;  // floats of one sign order as integers, which vectorise
  for (size_t i = 0; i < count; ++i) {
    const int32_t bits = static_cast<int32_t>(bits_of(x[i])) & -int32_t{gradient[i] != 0};
    high = std::max(high, bits);
    low = std::max(low, bits ^ INT32_MIN);
  }
  return float_of(static_cast<uint32_t>(high && low ? std::min(high, low) : high | low));
}

// curves[side][channel][k] += the cost of clipping at rung first_rung + k. Side 1 is negative.
void add_clipping_costs(Maps x, Maps gradient, int first_rung, Curves curves) {
  const size_t channels = x.shape(1), positions = x.shape(2);
  const int rungs = static_cast<int>(curves.shape(2));
  if (gradient.size() != x.size() || curves.shape(0) != 2 || curves.shape(1) != channels ||
      first_rung < 1 || rungs < 1) {
    throw std::invalid_argument("the arrays' shapes do not match");
  }
  std::vector<float> thresholds(rungs + 1);
  for (int k = 0; k <= rungs; ++k) thresholds[k] = threshold_of(first_rung + k);
  std::vector<Tail> tails(2 * rungs);
  std::vector<uint32_t> live(positions + 1);

  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    const float* values = x.data() + map * positions;
    const float* gradients = gradient.data() + map * positions;
    const float least =
        std::max(thresholds[0], largest_felt(values, gradients, positions) / kDepth);
    size_t count = 0;
    for (size_t i = 0; i < positions; ++i) {  // no branch: it could not be predicted
      live[count] = static_cast<uint32_t>(i);
      count += (std::fabs(values[i]) >= least) & (gradients[i] != 0);
    }
    int highest[2] = {-1, -1};
    for (size_t i = 0; i < count; ++i) {
      const float value = values[live[i]], size = std::fabs(value);
      const int side = static_cast<int>(bits_of(value) >> 31);
      const int k = std::min(static_cast<int>(bits_of(size) >> kRungShift) - first_rung, rungs - 1);
      tails[side * rungs + k].add(gradients[live[i]], size - thresholds[k]);
      highest[side] = std::max(highest[side], k);
    }
    for (int side = 0; side < 2; ++side) {
      float* curve = curves.data() + (side * channels + map % channels) * rungs;
      Tail above;
      for (int k = highest[side]; k >= 0; --k) {
        above.descend(thresholds[k + 1] - thresholds[k], tails[side * rungs + k]);
        tails[side * rungs + k] = Tail{};
        curve[k] += above.cost();
      }
    }
  }
}

}  // namespace

NB_MODULE(_tails, module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  module.def("add_energies", &add_energies, without_gil);
  module.def("add_clipping_costs", &add_clipping_costs, without_gil);
}
