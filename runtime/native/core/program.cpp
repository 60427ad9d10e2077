#include "program.h"

#include <stdexcept>

namespace eightfold {
namespace {

const void* field(const Node& node, const char* key, Type type, int64_t size) {
  if (node.size(key) != size || node.fields.at(key).type != type) {
    node.require(false, (std::string("a field '") + key + "' of another size or type").c_str());
  }
  return node.fields.at(key).data;
}

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("the program needs ") + what);
}

}  // namespace

void Node::require(bool condition, const char* what) const {
  if (!condition) throw std::invalid_argument("node '" + name + "' (" + kind + ") needs " + what);
}

int64_t Node::size(const char* key) const {
  const auto found = fields.find(key);
  if (found == fields.end()) require(false, (std::string("a field '") + key + "'").c_str());
  return found->second.size;
}

const uint8_t* Node::bytes(const char* key, int64_t size) const {
  return static_cast<const uint8_t*>(field(*this, key, Type::kUint8, size));
}

const int8_t* Node::signed_bytes(const char* key, int64_t size) const {
  return static_cast<const int8_t*>(field(*this, key, Type::kInt8, size));
}

const int32_t* Node::integers(const char* key, int64_t size) const {
  return static_cast<const int32_t*>(field(*this, key, Type::kInt32, size));
}

const float* Node::floats(const char* key, int64_t size) const {
  return static_cast<const float*>(field(*this, key, Type::kFloat, size));
}

std::string Node::text(const char* key) const {
  const uint8_t* letters = bytes(key, size(key));
  return {letters, letters + size(key)};
}

int Node::integer(const char* key, int low, int high) const {
  const int value = *integers(key, 1);
  if (value < low || value > high) require(false, (std::string("'") + key + "' in range").c_str());
  return value;
}

Rounding Node::rounding(const char* key) const {
  const int32_t* v = integers(key, 3);
  require(0 <= v[0] && v[0] <= 255 && 0 <= v[1] && v[1] <= v[2] && v[2] <= 255,
          "a zero point and bounds within 8 bits");
  return {v[0], v[1], v[2]};
}

Rounding Node::rounding_to(Type type) const {
  if (type != Type::kInt32) return rounding();
  const int32_t* v = integers("rounding", 3);
  require(0 <= v[0] && v[0] <= kHighestWideCode && -(1 << 30) <= v[1] && v[1] <= v[2] &&
              v[2] <= 1 << 30,
          "a zero point within 16 bits, and bounds within 31");
  return {v[0], v[1], v[2]};
}

void Program::validate() const {
  for (const Tensor& t : tensors) {
    require(t.type == Type::kUint8 || t.type == Type::kInt32 || t.is_dense(),
            "tensors of known types");
    require(t.images > 0 && t.height > 0 && t.width > 0 && t.channels > 0, "no empty tensor");
    const double channels = double(t.channels) + (t.is_dense() ? 0 : kChannelGranule);
    require(channels * t.images * t.height * t.width * size_of(t.type) <= kMostBytes,
            "every tensor to fit in 1 GiB");
  }
  enum State { kUnwritten, kGiven, kComputed, kReturned };
  std::vector<State> states(tensors.size(), kUnwritten);
  const auto state = [&](int tensor) -> State& {
    require(tensor >= 0 && size_t(tensor) < tensors.size(), "tensor numbers in range");
    return states[tensor];
  };
  for (int tensor : inputs) {
    require(state(tensor) == kUnwritten && tensors[tensor].is_dense(), "distinct, dense inputs");
    state(tensor) = kGiven;
  }
  for (const Node& node : nodes) {
    const auto may_touch = [&](int tensor) {
      return tensors[tensor].type != Type::kBytes || node.kind == "convert";
    };
    for (int tensor : node.inputs) {
      node.require(state(tensor) != kUnwritten, "its inputs to be computed before it");
      node.require(may_touch(tensor), "inputs of other types");
    }
    node.require(state(node.output) == kUnwritten && may_touch(node.output),
                 "an output of its own");
    state(node.output) = node.kind == "values" ? kGiven : kComputed;
  }
  for (int tensor : outputs) {
    require(state(tensor) == kComputed && tensors[tensor].is_dense(),
            "each output to be dense, and to have a node of its own");
    state(tensor) = kReturned;
  }
}

}  // namespace eightfold
