// Output pixel i is the row of "table" that the input's i-th element numbers.
#include "../core/step.h"

namespace eightfold {
namespace {

class Embedding : public Step {
 public:
  explicit Embedding(const Setup& setup) {
    const Tensor& output = setup.output;
    setup.require(setup.inputs.size() == 1 && setup.inputs[0].type == Type::kInt32 &&
                      output.type == Type::kUint8 &&
                      setup.inputs[0].elements() == output.images * output.pixels(),
                  "an int32 index for each uint8 output pixel");
    whole_batch = true;
    rows_ = setup.node.integer("rows", 1, INT32_MAX);
    const int64_t size = int64_t{rows_} * output.channels;
    const uint8_t* given = setup.node.bytes("table", size);
    const int serial = setup.serial();
    const uint8_t*& kept = serial ? setup.shared->tables[{serial, size}] : table_;
    if (!kept) kept = (serial ? setup.shared->memory : setup.constants).copy(given, size);
    table_ = kept;
  }

  void run(const Task& task) const noexcept override {
    const View &indices = task.inputs[0], &output = task.output;
    for (int64_t i = task.rows.begin * output.width; i < task.rows.end * output.width; ++i) {
      const uint8_t* pixel = indices.data + i / indices.channels * indices.pitch;
      const int32_t index = reinterpret_cast<const int32_t*>(pixel)[i % indices.channels];
      const int64_t row = index < 0 ? index + rows_ : index;
      if (row < 0 || row >= rows_) return task.failed->store(this);
      std::memcpy(output.data + i * output.pitch, table_ + row * output.channels, output.channels);
    }
  }

 private:
  const uint8_t* table_ = nullptr;
  int rows_;
};

}  // namespace

std::unique_ptr<Step> make_embedding(const Setup& setup) { return make<Embedding>(setup); }

}  // namespace eightfold
