#include "conv.h"

#include <numeric>

namespace eightfold {

Filters::Filters(const Setup& setup) : window(setup), count(setup.output.channels) {
  const int channels = setup.inputs[0].channels;
  groups = setup.node.integer("groups", 1, channels);
  setup.require(channels % groups == 0 && count % groups == 0, "channels that form its groups");
  depth = channels / groups;
  size = depth * window.taps();
  const int64_t all = int64_t{count} * size, given = setup.node.size("weights");
  setup.require(given >= all && given <= 3 * all && all <= kMostBytes,
                "weights that fit its shape");
  parts = int(given / all);
  weights = setup.node.signed_bytes("weights", parts * all);
}

ConvStep::ConvStep(const Setup& setup, const Filters& filters, int centre)
    : kernels_(setup.kernels),
      window_(filters.window),
      input_zero_(uint8_t(setup.node.integer("input_zero", 0, 255))) {
  streams = true;
  macs = setup.output.pixels() * filters.count * filters.size;

  const int32_t* given = setup.node.integers("bias", filters.count);
  std::vector<int32_t> bias(given, given + filters.count);
  for (int channel = 0; channel < filters.count && input_zero_ != centre; ++channel) {
    for (int part = 0; part < filters.parts; ++part) {
      const int8_t* filter = filters.of(channel, part);
      const uint32_t sum = std::accumulate(filter, filter + filters.size, 0u);
      bias[channel] = int32_t(bias[channel] - (input_zero_ - centre) * sum);
    }
  }
  bias_ = setup.constants.copy(bias);

  const bool rounds = setup.output.type == Type::kUint8;
  const float* multiplier = setup.node.floats("multiplier", filters.count);
  output_.epilogue = rounds ? Epilogue::kCodes : Epilogue::kSums;
  output_.rounding = setup.node.rounding();
  if (const Node* add = setup.addition) {
    const bool is_a = add->inputs[0] == setup.node.output;
    add->require(rounds || is_a, "codes as its second input");
    output_.addition = addition_of(*add);
    output_.epilogue = !rounds ? Epilogue::kAddSums : is_a ? Epilogue::kAddAsA : Epilogue::kAddAsB;
    if (!rounds) multiplier = add->floats("a_ratio", filters.count);
  }
  output_.multiplier = setup.constants.copy(multiplier, filters.count);
}

void ConvStep::cut_into_blocks(int channels, int most) {
  const int64_t total = divide_up(channels, kernels_.lanes);
  blocks = int(divide_up(total, most));
  // Where it costs little, blocks are full, so that each writes whole cache lines.
  const bool full = total % most == 0 || 2 * (total % most) >= most;
  for (int64_t block = 0; block <= blocks; ++block) {
    edges_.push_back(int(full ? std::min(total, block * most) : divide_up(total * block, blocks)));
  }
}

Output ConvStep::output_at(const Task& task, int row, int block) const {
  const int channel = first_channel(block);
  Output output = output_;
  output.data = task.output.row(row) + channel * size_of(task.output.type);
  output.pitch = task.output.pitch;
  output.multiplier += channel;
  if (output.epilogue != Epilogue::kSums && output.epilogue != Epilogue::kCodes) {
    output.other = task.inputs[1].row(row) + channel;
    output.other_pitch = task.inputs[1].pitch;
  }
  return output;
}

std::unique_ptr<Step> make_conv(const Setup& setup) {
  const Type type = setup.output.type;
  setup.require(setup.node.inputs.size() == 1 && setup.inputs[0].type == Type::kUint8 &&
                    setup.inputs[0].images == setup.output.images &&
                    (type == Type::kUint8 || type == Type::kInt32),
                "one uint8 input, and a uint8 or int32 output");
  const Filters filters(setup);
  std::unique_ptr<Step> step = make_depthwise_conv(setup, filters);
  if (!step) step = make_winograd_conv(setup, filters);
  if (!step) step = make_direct_conv(setup, filters);
  if (setup.addition) step->kernel += "+add";
  return step;
}

}  // namespace eightfold
