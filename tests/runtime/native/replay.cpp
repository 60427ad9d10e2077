// Runs the programs that tests/support/replay.py wrote, and compares with the reference's bytes.
// Usage: replay [--isa NAME]... [--damage COUNT] FILE...
// Without --isa, every instruction set that the CPU has. --damage also tries that many altered
// copies of each program, which must be refused or run without a fault.
#include <cstdio>
#include <future>
#include <list>
#include <random>

#include "isa/registry.h"
#include "recording.h"

namespace eightfold {
namespace {

// On one thread; then on three, from two callers at once.
bool passes(const Recording& recording, const std::string& isa) {
  const Executable alone(recording.program, kernels_for(isa), std::make_shared<ThreadPool>(1));
  const Executable shared(recording.program, kernels_for(isa), std::make_shared<ThreadPool>(3));
  auto other = std::async(std::launch::async, [&] { return recording.is_reproduced_by(shared); });
  const bool own = recording.is_reproduced_by(shared);
  return other.get() && own && recording.is_reproduced_by(alone);
}

// Changes one size, tensor number, or integer of a field.
void damage(Program& program, std::list<std::vector<int32_t>>& kept, std::mt19937& random) {
  const auto pick = [&](auto& items) -> auto& {
    return *std::next(std::begin(items), random() % std::size(items));
  };
  const auto alter = [&](int& value) {
    const int64_t old = value,
                  choices[] = {0,       -1,      1,        2,       old - 1,   old + 1,
                               old / 2, 2 * old, old + 17, 1 << 30, INT32_MAX, INT32_MIN};
    value = int(pick(choices));
  };
  Node& node = pick(program.nodes);
  Tensor& tensor =
      program.tensors.at(random() % 2 && !node.inputs.empty() ? pick(node.inputs) : node.output);
  int* sizes[] = {&tensor.images, &tensor.height, &tensor.width, &tensor.channels};
  const unsigned kind = random() % 10;
  if (kind < 3) return alter(*pick(sizes));
  if (kind == 3) return void(tensor.type = Type(random() % 4));
  if (kind == 4 && !node.inputs.empty()) return alter(pick(node.inputs));
  if (kind == 5) return node.inputs.resize(random() % 4);
  if (node.fields.empty()) return;
  Field& field = pick(node.fields).second;
  if (field.type != Type::kInt32 || field.size == 0) return void(field.size /= 2);
  const auto* values = static_cast<const int32_t*>(field.data);
  alter(pick(kept.emplace_back(values, values + field.size)));
  field.data = kept.back().data();
}

bool is_refused_when_damaged(Program program, const std::string& isa, std::mt19937& random) {
  std::list<std::vector<int32_t>> kept;
  damage(program, kept, random);
  try {
    const Executable executable(program, kernels_for(isa),
                                std::make_shared<ThreadPool>(1 + random() % 3));
    run_on_zeros(executable);
    return false;
  } catch (const std::invalid_argument&) {
    return true;
  }
}

}  // namespace
}  // namespace eightfold

int main(int count, char** arguments) {
  using namespace eightfold;
  std::vector<std::string> isas, paths;
  int damages = 0;
  for (int i = 1; i < count; ++i) {
    const std::string argument = arguments[i];
    if (argument == "--isa" && i + 1 < count) {
      isas.push_back(arguments[++i]);
    } else if (argument == "--damage" && i + 1 < count) {
      damages = std::stoi(arguments[++i]);
    } else {
      paths.push_back(argument);
    }
  }
  if (isas.empty()) isas = available_isas();

  int failures = 0, refusals = 0;
  std::mt19937 random;
  for (const std::string& path : paths) {
    const Recording recording(path);
    for (const std::string& isa : isas) {
      if (passes(recording, isa)) continue;
      std::printf("%s differs from the reference on %s\n", path.c_str(), isa.c_str());
      ++failures;
    }
    for (int i = 0; i < damages; ++i)
      refusals += is_refused_when_damaged(recording.program, isas[i % isas.size()], random);
  }
  std::printf("%zu programs, %d failures, on:", paths.size(), failures);
  for (const std::string& isa : isas) std::printf(" %s", isa.c_str());
  std::printf("\n");
  if (damages) std::printf("%zu damaged copies, %d refused\n", damages * paths.size(), refusals);
  return failures > 0 || paths.empty();
}
