// Products of two activations, and attention. An output pixel is one left row, and holds the
// results of all the heads side by side. Operands are read where they lie: NAME_starts numbers the
// element at which each row begins, as [image][head][row].
#include "../core/step.h"
#include "../kernels/operands.h"

namespace eightfold {
namespace {

constexpr int kMostKeys = 1 << 18;  // whose weights add up within 31 bits

class Products : public Step {
 public:
  explicit Products(const Setup& setup) : kernels_(setup.kernels) {
    const Node& node = setup.node;
    const Tensor& output = setup.output;
    attends_ = node.kind == "attention";
    const size_t operands = attends_ ? 3 : 2;
    reads_mask_ = attends_ && setup.inputs.size() == 4;
    setup.require(setup.inputs.size() == operands + reads_mask_ && is_codes(output),
                  "other inputs or output");
    whole_batch = true;
    blocks = node.integer("heads", 1, output.channels);
    setup.require(output.channels % blocks == 0, "channels that form its heads");
    width_ = output.channels / blocks;
    queries_ = int(output.pixels());
    const int depth = node.integer("depth", 1, kMostKeys);
    const int keys = attends_ ? node.integer("keys", 1, kMostKeys) : width_;
    product_.left = rows(setup, 0, "left", queries_, depth);
    product_.right = rows(setup, 1, "right", keys, depth);
    product_.ratio = node.real("ratio");
    product_.output_pitch = output.pitch;
    product_.is_wide = output.type == Type::kInt32;
    product_.rounding = node.rounding_to(output.type);
    macs = int64_t{output.images} * blocks * queries_ * keys * (depth + attends_ * width_);
    if (attends_) {
      attention_.values = rows(setup, 2, "values", keys, width_);
      attention_.ratio = node.real("values_ratio");
      attention_.offset = node.real("offset");
      take_mask(setup, keys);
    }

    const auto padded = [](int64_t length) { return round_up(length, kRowGranule); };
    const int64_t all_keys = padded(keys), values = attends_ * padded(width_);
    const int64_t sizes[] = {2 * all_keys * padded(depth), 2 * kRowBlock * padded(depth),
                             4 * kRowBlock * all_keys,     2 * all_keys * values,
                             2 * kRowBlock * all_keys,     4 * kRowBlock * values};
    for (int64_t size : sizes) places_.push_back(scratch_bytes), scratch_bytes += size;
    setup.require(scratch_bytes <= kMostBytes, "one head's operands to fit in 1 GiB");
  }

  void run(const Task& task) const noexcept override {
    const int begin = task.rows.begin * task.output.width, end = task.rows.end * task.output.width;
    for (int first = begin; first < end; first = (first / queries_ + 1) * queries_) {
      const Range queries{first % queries_, std::min(queries_, first % queries_ + end - first)};
      for (int head = task.blocks.begin; head < task.blocks.end; ++head) {
        run_head(task, first / queries_, head, queries);
      }
    }
  }

 private:
  static bool is_codes(const Tensor& t) { return t.type == Type::kUint8 || t.type == Type::kInt32; }

  Rows rows(const Setup& setup, int position, const std::string& name, int count,
            int length) const {
    const Tensor& input = setup.inputs[position];
    setup.require(is_codes(input), "uint8 or int32 operands");
    const int64_t total = int64_t{setup.output.images} * blocks * count;
    const int32_t* given = setup.node.integers((name + "_starts").c_str(), total);
    int32_t* starts = setup.constants.allocate<int32_t>(total);
    for (int64_t i = 0; i < total; ++i) {
      const int pixel = given[i] / input.channels, channel = given[i] % input.channels;
      setup.require(
          given[i] >= 0 && given[i] < input.elements() && channel + length <= input.channels,
          "each row within a pixel");
      starts[i] = pixel * input.pitch + channel * size_of(input.type);
    }
    const int zero =
        setup.node.integer((name + "_zero").c_str(), -kHighestWideCode, kHighestWideCode);
    const int shift = setup.node.integer((name + "_shift").c_str(), 0, 16);
    return {nullptr, starts, count, length, input.type == Type::kInt32, zero, shift};
  }

  // It is a fourth input, or else the field "mask", which may be empty.
  void take_mask(const Setup& setup, int keys) {
    const Node& node = setup.node;
    setup.require(!reads_mask_ || setup.inputs[3].type == Type::kFloat, "a float mask");
    const int64_t size = reads_mask_ ? setup.inputs[3].elements() : node.size("mask");
    if (size == 0) return;
    if (!reads_mask_) attention_.mask = setup.constants.copy(node.floats("mask", size), size);
    const int64_t total = int64_t{setup.output.images} * blocks * queries_;
    const int32_t* starts = node.integers("mask_starts", total);
    const auto is_inside = [&](int32_t start) { return start >= 0 && start <= size - keys; };
    setup.require(std::all_of(starts, starts + total, is_inside), "rows within its mask");
    attention_.mask_starts = setup.constants.copy(starts, total);
  }

  void run_head(const Task& task, int image, int head, Range queries) const {
    const int64_t group = int64_t{image} * blocks + head;
    const auto of_head = [&](Rows rows, int position) {
      rows.data = task.inputs[position].data, rows.starts += group * rows.count;
      return rows;
    };
    const auto scratch = [&](int part) { return task.scratch + places_[part]; };
    RowProduct product = product_;
    product.left = of_head(product.left, 0), product.right = of_head(product.right, 1);
    product.left.starts += queries.begin, product.left.count = queries.size();
    product.output = task.output.data +
                     (int64_t{image} * queries_ + queries.begin) * task.output.pitch +
                     head * width_ * size_of(task.output.type);
    product.packed = scratch(0);
    product.shorts = reinterpret_cast<int16_t*>(scratch(1));
    product.sums = reinterpret_cast<float*>(scratch(2));
    if (!attends_) return kernels_.multiply_rows(product);
    Attention attention = attention_;
    attention.values = of_head(attention.values, 2);
    if (reads_mask_) attention.mask = reinterpret_cast<const float*>(task.inputs[3].data);
    if (attention.mask) attention.mask_starts += group * queries_ + queries.begin;
    attention.packed = scratch(3);
    attention.weights = reinterpret_cast<int16_t*>(scratch(4));
    attention.sums = reinterpret_cast<float*>(scratch(5));
    kernels_.attend(product, attention);
  }

  const Kernels& kernels_;
  RowProduct product_{};
  Attention attention_{};
  std::vector<int64_t> places_;  // in the scratch memory
  int queries_, width_;
  bool attends_, reads_mask_;
};

}  // namespace

std::unique_ptr<Step> make_products(const Setup& setup) { return make<Products>(setup); }

}  // namespace eightfold
