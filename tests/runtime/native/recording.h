// A program with its inputs and the reference's outputs, as tests/support/replay.py writes it.
#pragma once

#include <fstream>
#include <list>

#include "core/executable.h"

namespace eightfold {

// Each buffer is an allocation of its exact size, so a sanitizer sees any access beyond it.
using Bytes = std::vector<char>;

struct Recording {
  explicit Recording(const std::string& path) : file(path, std::ios::binary) {
    file.exceptions(std::ios::failbit);
    for (int i = number(); i > 0; --i) {
      program.tensors.push_back({Type(number()), number(), number(), number(), number()});
    }
    for (int i = number(); i > 0; --i) {
      Node& node = program.nodes.emplace_back(Node{text(), text(), {}, 0, {}});
      for (int j = number(); j > 0; --j) node.inputs.push_back(number());
      node.output = number();
      for (int j = number(); j > 0; --j) {
        const std::string key = text();
        const Type type = Type(number());
        const Bytes& data = fields.emplace_back(bytes());
        node.fields[key] = {type, data.data(), int64_t(data.size()) / size_of(type)};
      }
    }
    for (int i = number(); i > 0; --i)
      program.inputs.push_back(number()), inputs.push_back(bytes());
    for (int i = number(); i > 0; --i)
      program.outputs.push_back(number()), outputs.push_back(bytes());
  }

  bool is_reproduced_by(const Executable& executable) const {
    std::vector<Bytes> results;
    std::vector<const void*> from;
    std::vector<void*> to;
    for (const Bytes& input : inputs) from.push_back(input.data());
    for (const Bytes& output : outputs) to.push_back(results.emplace_back(output.size()).data());
    executable.run(from.data(), to.data());
    return results == outputs;
  }

  int number() {
    int64_t value;
    file.read(reinterpret_cast<char*>(&value), sizeof value);
    return int(value);
  }

  Bytes bytes() {
    Bytes data(number());
    file.read(data.data(), data.size());
    return data;
  }

  std::string text() {
    const Bytes data = bytes();
    return {data.begin(), data.end()};
  }

  std::ifstream file;
  Program program;
  std::list<Bytes> fields;
  std::vector<Bytes> inputs, outputs;
};

inline void run_on_zeros(const Executable& executable) {
  const Program& program = executable.program();
  std::list<Bytes> buffers;
  const auto allocate = [&](const std::vector<int>& tensors) {
    std::vector<void*> pointers;
    for (int number : tensors) {
      const Tensor& tensor = program.tensors[number];
      pointers.push_back(buffers.emplace_back(tensor.elements() * size_of(tensor.type)).data());
    }
    return pointers;
  };
  executable.run(allocate(program.inputs).data(), allocate(program.outputs).data());
}

}  // namespace eightfold
