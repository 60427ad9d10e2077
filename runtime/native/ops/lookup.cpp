// output = table[input].
#include "../core/step.h"

namespace eightfold {
namespace {

class Lookup : public Step {
 public:
  explicit Lookup(const Setup& setup) {
    setup.require_codes(1);
    setup.require(setup.inputs[0].same_size(setup.output), "to keep its shape");
    streams = true;
    table_ = setup.constants.copy(setup.node.bytes("table", 256), 256);
  }

  void run(const Task& task) const noexcept override {
    const View &input = task.inputs[0], &output = task.output;
    const uint8_t *from = input.row(task.rows.begin), *table = table_;
    uint8_t* to = output.row(task.rows.begin);
    const int channels = output.channels;
    for (int i = task.rows.size() * output.width; i > 0;
         --i, from += input.pitch, to += output.pitch) {
      for (int c = 0; c < channels; ++c) to[c] = table[from[c]];
    }
  }

 private:
  const uint8_t* table_;
};

}  // namespace

std::unique_ptr<Step> make_lookup(const Setup& setup) { return make<Lookup>(setup); }

}  // namespace eightfold
