// An .e8 file, with the inputs and the reference's outputs that tests/support/replay.py put beside
// it.
#pragma once

#include <cstring>
#include <fstream>
#include <string>
#include <vector>

// Each buffer is an allocation of its exact size, so a sanitizer sees any access beyond it.
using Bytes = std::vector<char>;

inline Bytes read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  file.exceptions(std::ios::failbit);
  Bytes bytes(file.tellg());
  file.seekg(0).read(bytes.data(), bytes.size());
  return bytes;
}

// The buffers of one run.
struct Buffers {
  void add(Bytes bytes) { pointers.push_back(held.emplace_back(std::move(bytes)).data()); }

  std::vector<Bytes> held;
  std::vector<void*> pointers;
};

struct Recording {
  explicit Recording(const std::string& path) : path(path) {
    for (auto [side, name] : {std::pair(&inputs, ".input"), std::pair(&outputs, ".output")}) {
      for (std::string file;
           std::ifstream(file = path + name + std::to_string(side->held.size()));) {
        side->add(read_file(file));
      }
    }
  }

  Buffers blank_outputs() const {
    Buffers blank;
    for (const Bytes& output : outputs.held) blank.add(Bytes(output.size()));
    return blank;
  }

  std::string path;
  Buffers inputs, outputs;
};
