// Lets a kernel with constants for each channel take several narrow pixels as one wide one.
#pragma once

#include <numeric>

#include "../core/step.h"

namespace eightfold {

class PixelGroups {
 public:
  // Pixels are only joined if every input is padded as the output is.
  explicit PixelGroups(const Setup& setup)
      : channels_(setup.output.channels), padded_(padded_channels(setup.output)) {
    const auto is_alike = [&](const Tensor& t) { return padded_channels(t) == padded_; };
    if (padded_ < kWideEnough && std::all_of(setup.inputs.begin(), setup.inputs.end(), is_alike)) {
      size_ = round_up(divide_up(kWideEnough, padded_), kCacheLine / std::gcd(kCacheLine, padded_));
    }
  }

  int size() const { return size_; }

  // One value for each channel, laid out for a whole group.
  template <class T>
  const T* repeated(const T* values, Constants& constants) const {
    std::vector<T> all(size_t(size_) * padded_);
    for (int i = 0; i < size_; ++i) std::copy_n(values, channels_, all.begin() + i * padded_);
    return constants.copy(all);
  }

  // Covers the pixels with calls of body(first pixel, groups, channels in each group).
  template <class Body>
  void cover(int pixels, Body body) const {
    if (size_ == 1) return body(0, pixels, channels_);
    const int left = pixels % size_;
    if (pixels > left) body(0, pixels / size_, size_ * padded_);
    if (left > 0) body(pixels - left, 1, left * padded_);
  }

 private:
  static constexpr int kWideEnough = 256;
  static int padded_channels(const Tensor& t) { return t.pitch / size_of(t.type); }

  const int channels_, padded_;
  int size_ = 1;
};

}  // namespace eightfold
