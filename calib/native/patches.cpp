// Loops over the taps of a window, for any number of spatial axes. calib/patches.py makes the runs.

#include <algorithm>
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

// Adds to `result` the gradient at the input of a depthwise layer, whose `weights` are [channel,
// tap].
void add_depthwise_gradient(Maps gradient, Array<const float, 2> weights, RunRows rows,
                            int64_t stride, WrittenMaps result) {
  const size_t channels = weights.shape(0), taps = weights.shape(1);
  const size_t outputs = gradient.shape(2), inputs = result.shape(2);
  const Runs runs(rows, stride, taps, outputs, inputs);
  require_shapes(gradient.shape(1) == channels && result.shape(1) == channels &&
                 gradient.shape(0) == result.shape(0));
  for (size_t map = 0; map < result.shape(0) * channels; ++map) {
    runs.each([&](Run run, auto step) {
      const float weight = weights.data()[map % channels * taps + run.tap];
      const float* __restrict from = gradient.data() + map * outputs + run.output;
      float* __restrict to = result.data() + map * inputs + run.input;
      for (int64_t i = 0; i < run.count; ++i) to[i * step] += weight * from[i];
    });
  }
}

// sums[channel][tap] += what that tap reads of `x`, weighted by the channel's own `gradient`.
void add_depthwise_sums(Array<const float, 2> x, Array<const float, 2> gradient, RunRows rows,
                        int64_t stride, Array<float, 2> sums) {
  const size_t taps = sums.shape(1), outputs = gradient.shape(1), inputs = x.shape(1);
  const Runs runs(rows, stride, taps, outputs, inputs);
  require_shapes(x.shape(0) == sums.shape(0) && gradient.shape(0) == sums.shape(0));
  for (size_t channel = 0; channel < x.shape(0); ++channel) {
    runs.each([&](Run run, auto step) {
      const float* values = x.data() + channel * inputs + run.input;
      const float* g = gradient.data() + channel * outputs + run.output;
      sums.data()[channel * taps + run.tap] +=
          sum_of(run.count, [=](size_t i) { return values[i * step] * g[i]; });
    });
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
  module.def("scatter", &scatter, WithoutGil());
  module.def("add_depthwise_gradient", &add_depthwise_gradient, WithoutGil());
  module.def("add_depthwise_sums", &add_depthwise_sums, WithoutGil());
  module.def("add_max_pool_gradient", &add_max_pool_gradient, WithoutGil());
}
