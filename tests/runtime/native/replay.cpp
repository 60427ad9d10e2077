// Runs the programs that tests/support/replay.py wrote, and compares with the reference's bytes.
// Usage: replay [--isa NAME]... FILE...   Without --isa, every instruction set that the CPU has.
#include <cstdio>
#include <fstream>
#include <future>
#include <list>

#include "core/plan.h"
#include "isa/registry.h"

namespace eightfold {
namespace {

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

  bool is_reproduced_by(const Plan& plan) const {
    std::vector<Bytes> results;
    std::vector<const void*> from;
    std::vector<void*> to;
    for (const Bytes& input : inputs) from.push_back(input.data());
    for (const Bytes& output : outputs) to.push_back(results.emplace_back(output.size()).data());
    plan.run(from.data(), to.data());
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

// On one thread; then on three, from two callers at once.
bool passes(const Recording& recording, const std::string& isa) {
  const Plan alone(recording.program, kernels_for(isa), std::make_shared<ThreadPool>(1));
  const Plan shared(recording.program, kernels_for(isa), std::make_shared<ThreadPool>(3));
  auto other = std::async(std::launch::async, [&] { return recording.is_reproduced_by(shared); });
  const bool own = recording.is_reproduced_by(shared);
  return other.get() && own && recording.is_reproduced_by(alone);
}

}  // namespace
}  // namespace eightfold

int main(int count, char** arguments) {
  using namespace eightfold;
  std::vector<std::string> isas, paths;
  for (int i = 1; i < count; ++i) {
    const bool is_isa = arguments[i] == std::string("--isa") && i + 1 < count;
    is_isa ? isas.push_back(arguments[++i]) : paths.push_back(arguments[i]);
  }
  if (isas.empty()) isas = available_isas();

  int failures = 0;
  for (const std::string& path : paths) {
    const Recording recording(path);
    for (const std::string& isa : isas) {
      if (passes(recording, isa)) continue;
      std::printf("%s differs from the reference on %s\n", path.c_str(), isa.c_str());
      ++failures;
    }
  }
  std::printf("%zu programs, %d failures, on:", paths.size(), failures);
  for (const std::string& isa : isas) std::printf(" %s", isa.c_str());
  std::printf("\n");
  return failures > 0 || paths.empty();
}
