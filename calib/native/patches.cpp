// Loops over the taps of a window, for any number of spatial axes. calib/patches.py makes the runs.

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "arrays.h"

namespace {

// For `count` outputs in a row from `output`, this tap reads from `input` on, a stride apart.
struct Run {
  int64_t tap, output, input, count;
};

class Runs {
 public:
  Runs(const Array<const int64_t, 2>& rows, int64_t stride, size_t taps, size_t outputs,
       size_t inputs)
      : first_(reinterpret_cast<const Run*>(rows.data())), count_(rows.shape(0)), stride_(stride) {
    require_shapes(rows.shape(1) == 4 && stride >= 1);
    for (const Run* run = first_; run != first_ + count_; ++run) {
      require_shapes(std::min({run->tap, run->output, run->input, run->count - 1}) >= 0 &&
                     size_t(run->tap) < taps && size_t(run->output + run->count) <= outputs &&
                     size_t(run->input + (run->count - 1) * stride) < inputs);
    }
  }

  // Calls `visit(run, stride)`. The usual strides are constants there, so that it vectorises.
  template <typename Visit>
  void each(Visit visit) const {
    const auto all = [&](auto stride) {
      for (size_t at = 0; at < count_; ++at) visit(Run(first_[at]), stride);
    };
    if (stride_ == 1) return all(std::integral_constant<int64_t, 1>());
    if (stride_ == 2) return all(std::integral_constant<int64_t, 2>());
    all(stride_);
  }

 private:
  const Run* first_;
  size_t count_;
  int64_t stride_;
};

using RunRows = Array<const int64_t, 2>;

// `x` is [channel, input], and `patches` [channel, tap, output]. Taps in the padding are left
// alone.
void gather(Array<const float, 2> x, RunRows rows, int64_t stride, Array<float, 3> patches) {
  const size_t taps = patches.shape(1), outputs = patches.shape(2), inputs = x.shape(1);
  const Runs runs(rows, stride, taps, outputs, inputs);
  require_shapes(x.shape(0) == patches.shape(0));
  for (size_t channel = 0; channel < x.shape(0); ++channel) {
    runs.each([&](Run run, auto step) {
      const float* __restrict from = x.data() + channel * inputs + run.input;
      float* __restrict to = patches.data() + (channel * taps + run.tap) * outputs + run.output;
      for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * step];
    });
  }
}

// The first columns of `patches` [channel, tap, column] become `weight` times what `x` has at
// `places` [tap, column]. A place outside `x` gives 0.
void gather_places(Array<const float, 2> x, Array<const int64_t, 2> places, float weight,
                   Array<float, 3> patches) {
  const size_t inputs = x.shape(1), taps = places.shape(0), count = places.shape(1);
  require_shapes(inputs && patches.shape(0) == x.shape(0) && patches.shape(1) == taps &&
                 patches.shape(2) >= count);
  std::vector<size_t> inside(places.data(), places.data() + places.size());
  std::vector<float> weights(inside.size(), weight);
  for (size_t i = 0; i < inside.size(); ++i) {
    if (inside[i] >= inputs) inside[i] = 0, weights[i] = 0;
  }
  for (size_t row = 0; row < x.shape(0) * taps; ++row) {
    const size_t* at = inside.data() + row % taps * count;
    const float *from = x.data() + row / taps * inputs,
                *factors = weights.data() + row % taps * count;
    float* __restrict to = patches.data() + row * patches.shape(2);
    for (size_t i = 0; i < count; ++i) to[i] = from[at[i]] * factors[i];
  }
}

// The transpose of `gather`. It adds to `x`.
void scatter(Array<const float, 3> patches, RunRows rows, int64_t stride, Array<float, 2> x) {
  const size_t taps = patches.shape(1), outputs = patches.shape(2), inputs = x.shape(1);
  const Runs runs(rows, stride, taps, outputs, inputs);
  require_shapes(x.shape(0) == patches.shape(0));
  for (size_t channel = 0; channel < x.shape(0); ++channel) {
    runs.each([&](Run run, auto step) {
      const float* __restrict from =
          patches.data() + (channel * taps + run.tap) * outputs + run.output;
      float* __restrict to = x.data() + channel * inputs + run.input;
      for (int64_t i = 0; i < run.count; ++i) to[i * step] += from[i];
    });
  }
}

// Four rows of a matrix, each in a lane of its own. The runs of a small map are too short to fill
// vectors, so a depthwise layer fills them with channels.
class Lanes {
 public:
  Lanes(size_t rows, size_t width) : rows_(rows), values_(width) {}

  Float4* load(const float* matrix, size_t first) {
    const auto [a, b, c, d] = four_rows(matrix, first);
    Float4* __restrict to = values_.data();
    for (size_t i = 0, width = values_.size(); i < width; ++i)
      to[i] = Float4{a[i], b[i], c[i], d[i]};
    return to;
  }

  void store(float* matrix, size_t first) const {
    const auto [a, b, c, d] = four_rows(matrix, first);
    const Float4* from = values_.data();
    for (size_t i = 0, width = values_.size(); i < width; ++i) {
      const Float4 value = from[i];
      a[i] = value[0], b[i] = value[1], c[i] = value[2], d[i] = value[3];
    }
  }

 private:
  // The last row is repeated as needed.
  template <typename T>
  std::array<T*, 4> four_rows(T* matrix, size_t first) const {
    const auto row = [&](size_t at) { return matrix + std::min(at, rows_ - 1) * values_.size(); };
    return {row(first), row(first + 1), row(first + 2), row(first + 3)};
  }

  size_t rows_;
  std::vector<Float4> values_;
};

// Adds to `result` the gradient at the input of a depthwise layer, whose `weights` are [channel,
// tap].
void add_depthwise_gradient(Maps gradient, Array<const float, 2> weights, RunRows rows,
                            int64_t stride, WrittenMaps result) {
  const size_t channels = weights.shape(0), taps = weights.shape(1);
  const size_t outputs = gradient.shape(2), inputs = result.shape(2);
  const Runs runs(rows, stride, taps, outputs, inputs);
  require_shapes(gradient.shape(1) == channels && result.shape(1) == channels &&
                 gradient.shape(0) == result.shape(0));
  Lanes filters(channels, taps), arrived(channels, outputs), totals(channels, inputs);
  for (size_t image = 0; image < result.shape(0); ++image) {
    float* own = result.data() + image * channels * inputs;
    for (size_t first = 0; first < channels; first += 4) {
      const Float4* filter = filters.load(weights.data(), first);
      const Float4* from = arrived.load(gradient.data() + image * channels * outputs, first);
      Float4* to = totals.load(own, first);
      runs.each([&](Run run, auto step) {
        const Float4 weight = filter[run.tap];
        const Float4* __restrict g = from + run.output;
        Float4* __restrict sum = to + run.input;
#pragma GCC unroll 4
        for (int64_t i = 0; i < run.count; ++i) sum[i * step] += weight * g[i];
      });
      totals.store(own, first);
    }
  }
}

// sums[channel][tap] += what that tap reads of `x`, weighted by the channel's own `gradient`.
void add_depthwise_sums(Array<const float, 2> x, Array<const float, 2> gradient, RunRows rows,
                        int64_t stride, Array<float, 2> sums) {
  const size_t channels = sums.shape(0), taps = sums.shape(1);
  const size_t outputs = gradient.shape(1), inputs = x.shape(1);
  const Runs runs(rows, stride, taps, outputs, inputs);
  require_shapes(x.shape(0) == channels && gradient.shape(0) == channels);
  Lanes maps(channels, inputs), arrived(channels, outputs), totals(channels, taps);
  for (size_t first = 0; first < channels; first += 4) {
    const Float4 *values = maps.load(x.data(), first), *g = arrived.load(gradient.data(), first);
    Float4* to = totals.load(sums.data(), first);
    runs.each([&](Run run, auto step) {
      to[run.tap] += sum_of(
          run.count, [=](size_t i) { return values[run.input + i * step] * g[run.output + i]; });
    });
    totals.store(sums.data(), first);
  }
}

// Adds each output's gradient to the first of its inputs that equals it.
void add_max_pool_gradient(Maps x, Maps y, Maps gradient, RunRows rows, int64_t stride,
                           WrittenMaps result) {
  const size_t outputs = y.shape(2), inputs = x.shape(2), maps = x.shape(0) * x.shape(1);
  const Runs runs(rows, stride, SIZE_MAX, outputs, inputs);
  require_shapes(y.size() == maps * outputs && gradient.size() == y.size() &&
                 result.size() == x.size());
  std::vector<float> unclaimed(outputs);
  for (size_t map = 0; map < maps; ++map) {
    std::copy_n(gradient.data() + map * outputs, outputs, unclaimed.data());
    runs.each([&](Run run, auto step) {
      const float* __restrict values = x.data() + map * inputs + run.input;
      const float* __restrict tops = y.data() + map * outputs + run.output;
      float* __restrict left = unclaimed.data() + run.output;
      float* __restrict to = result.data() + map * inputs + run.input;
      for (int64_t i = 0; i < run.count; ++i) {
        const float offered = left[i], claimed = values[i * step] == tops[i] ? offered : 0;
        to[i * step] += claimed;
        left[i] = offered - claimed;
      }
    });
  }
}

}  // namespace

void define_patches(nanobind::module_& module) {
  module.def("gather", &gather, WithoutGil());
  module.def("gather_places", &gather_places, WithoutGil());
  module.def("scatter", &scatter, WithoutGil());
  module.def("add_depthwise_gradient", &add_depthwise_gradient, WithoutGil());
  module.def("add_depthwise_sums", &add_depthwise_sums, WithoutGil());
  module.def("add_max_pool_gradient", &add_max_pool_gradient, WithoutGil());
}
