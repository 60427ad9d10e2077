#include "layers.h"

namespace eightfold {
namespace {

void set_pitches(Program& program) {
  for (Tensor& t : program.tensors) {
    const int channels = t.is_dense() ? t.channels : round_up(t.channels, kChannelGranule);
    t.pitch = channels * size_of(t.type);
  }
  // Images stay dense, so that a row of the stem's kernel is one short run of bytes.
  for (const Node& node : program.nodes) {
    Tensor& t = program.tensors[node.output];
    const bool makes_image =
        node.kind == "quantize" || node.kind == "depth_to_space" || node.kind == "split_bytes";
    if (makes_image && t.channels <= 4) t.pitch = t.channels * size_of(t.type);
  }
}

// For each "add", the "conv" that only it reads, if any. Of two, the later one is taken.
std::vector<const Node*> find_fusions(const Program& program) {
  const std::vector<int> readers = count_readers(program);
  std::vector<const Node*> producers(program.tensors.size()), fused;
  for (const Node& node : program.nodes) {
    producers[node.output] = &node;
    const Node*& chosen = fused.emplace_back(nullptr);
    const auto is_full = [&](int t) {
      return program.tensors[t].same_size(program.tensors[node.output]);
    };
    if (node.kind != "add" || node.inputs.size() != 2 ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), is_full)) {
      continue;
    }
    for (int side : {0, 1}) {
      const Node* conv = producers[node.inputs[side]];
      const bool other_is_codes = program.tensors[node.inputs[1 - side]].type == Type::kUint8;
      if (conv && conv->kind == "conv" && conv->inputs.size() == 1 && readers[conv->output] == 1 &&
          other_is_codes && (!chosen || conv > chosen)) {
        chosen = conv;
      }
    }
  }
  return fused;
}

}  // namespace

std::vector<int> count_readers(const Program& program) {
  std::vector<int> readers(program.tensors.size());
  for (int tensor : program.outputs) ++readers[tensor];
  for (const Node& node : program.nodes) {
    for (int tensor : node.inputs) ++readers[tensor];
  }
  return readers;
}

std::vector<const float*> take_values(Program& program, Constants& constants,
                                      const AfterPacking& after_packing) {
  std::vector<const float*> values(program.tensors.size());
  std::vector<Node> others;
  for (Node& node : program.nodes) {
    if (node.kind != "values") {
      others.push_back(std::move(node));
      continue;
    }
    const Tensor& t = program.tensors[node.output];
    node.require(t.type == Type::kFloat, "a float output");
    values[node.output] = constants.copy(node.floats("values", t.elements()), t.elements());
    if (after_packing) after_packing(node);
  }
  program.nodes = std::move(others);
  return values;
}

std::vector<Layer> make_layers(Program& program, const Kernels& kernels, Constants& constants,
                               SharedWeights* shared, const AfterPacking& after_packing) {
  set_pitches(program);
  const std::vector<const Node*> fused = find_fusions(program);
  std::vector<bool> postponed(program.nodes.size());
  for (const Node* conv : fused) {
    if (conv) postponed[conv - program.nodes.data()] = true;
  }

  std::vector<Layer> layers;
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    if (postponed[i]) continue;
    const Node& last = program.nodes[i];
    const Node& node = fused[i] ? *fused[i] : last;
    Layer layer{node.name, nullptr, node.inputs, last.output, fused[i] != nullptr};
    if (fused[i]) layer.inputs.push_back(last.inputs[last.inputs[0] == node.output]);
    Setup setup{
        node,  fused[i] ? &last : nullptr, {}, program.tensors[node.output], kernels, constants,
        shared};
    for (int tensor : layer.inputs) setup.inputs.push_back(program.tensors[tensor]);
    last.require(!fused[i] || program.tensors[last.output].type == Type::kUint8, "a uint8 output");
    layer.step = make_step(setup);
    if (after_packing) after_packing(node);
    layers.push_back(std::move(layer));
  }
  return layers;
}

}  // namespace eightfold
