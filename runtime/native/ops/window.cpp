#include "window.h"

namespace eightfold {

Window::Window(const Setup& setup) {
  const int32_t* v = setup.node.integers("window", 8);
  rows = {v[0], v[1], v[2], v[3]};
  columns = {v[4], v[5], v[6], v[7]};
  const Tensor &input = setup.inputs[0], &output = setup.output;
  const auto padded_size = [&](const Span& s, int outputs) {
    setup.require(s.kernel > 0 && s.stride > 0 && s.dilation > 0 && s.before >= 0 &&
                      std::max({s.stride, s.dilation, s.before}) < 1 << 20,
                  "a window of positive sizes, with steps and pads below a million");
    // Kernels round the output up to whole tiles of four.
    return (outputs + 3.0) * s.stride + double(s.kernel) * s.dilation + s.before;
  };
  const double pixels = padded_size(rows, output.height) * padded_size(columns, output.width);
  setup.require(pixels * std::max(input.pitch, kChannelGranule) < 1.9 * kMostBytes,
                "its padded input to fit in 1 GiB");
  input_height = input.height;
  overhangs = rows.before > 0 || columns.before > 0 || extent(rows, output.height) > input.height ||
              extent(columns, output.width) > input.width;
}

Range Window::rows_read(Range output_rows) const {
  const int top = output_rows.begin * rows.stride - rows.before;
  return {std::clamp(top, 0, input_height),
          std::clamp(top + extent(rows, output_rows.size()), 0, input_height)};
}

void copy_padded(const View& input, int top, int left, int rows, int columns, int bottom,
                 uint8_t fill, uint8_t* to) {
  const int64_t pitch = input.pitch, row_bytes = columns * pitch;
  const int64_t before = std::min(-left, columns) * pitch;
  const int64_t inside = std::min(row_bytes - before, input.row_bytes());
  for (int y = top; y < top + rows; ++y, to += row_bytes) {
    if (y < 0 || y >= bottom) {
      std::memset(to, fill, row_bytes);
      continue;
    }
    std::memset(to, fill, before);
    std::memcpy(to + before, input.row(y), inside);
    std::memset(to + before + inside, fill, row_bytes - before - inside);
  }
}

}  // namespace eightfold
