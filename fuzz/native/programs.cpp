// A libFuzzer target. Its input picks a few nodes of a valid program and lists edits to them, since
// changing bytes of the program itself would mostly change weights. The result must be refused, or
// run without a fault. The folder of valid programs is named by EIGHTFOLD_PROGRAMS.
#include <fuzzer/FuzzedDataProvider.h>

#include <filesystem>
#include <list>
#include <set>

#include "damage.h"
#include "isa/registry.h"

namespace eightfold {
namespace {

constexpr int64_t kLargestField = 1 << 20;

// By the kind of their first node, so that rare kinds are tried as often as convolutions.
struct Start {
  const Program* program;
  size_t node;
};

std::vector<std::vector<Start>> read_starts() {
  static std::list<ProgramFile> files;
  const std::filesystem::directory_iterator folder(std::getenv("EIGHTFOLD_PROGRAMS"));
  std::map<std::string, std::vector<Start>> by_kind;
  for (const auto& path : std::set<std::filesystem::path>(begin(folder), end(folder))) {
    if (path.extension() != ".e8") continue;
    const Program& program = files.emplace_back(path.c_str()).program;
    for (size_t i = 0; i < program.nodes.size(); ++i) {
      by_kind[program.nodes[i].kind].push_back({&program, i});
    }
  }
  std::vector<std::vector<Start>> starts;
  for (const auto& [kind, found] : by_kind) starts.push_back(found);
  return starts;
}

// `count` nodes from `start` on, as a valid program of their own.
Program excerpt(const Start& start, size_t count) {
  Program part;
  std::map<int, int> numbers;
  const auto renumber = [&](int& tensor) {
    const auto [found, is_new] = numbers.emplace(tensor, part.tensors.size());
    if (is_new) part.tensors.push_back(start.program->tensors[tensor]);
    tensor = found->second;
    return is_new;
  };
  const std::vector<Node>& nodes = start.program->nodes;
  for (size_t i = start.node; i < std::min(start.node + count, nodes.size()); ++i) {
    Node& node = part.nodes.emplace_back(nodes[i]);
    for (int& tensor : node.inputs) {
      if (renumber(tensor)) part.inputs.push_back(tensor);
      part.outputs.erase(std::remove(part.outputs.begin(), part.outputs.end(), tensor),
                         part.outputs.end());
    }
    renumber(node.output);
    part.outputs.push_back(node.output);
  }
  return part;
}

class Editor {
 public:
  Editor(const uint8_t* data, size_t size) : choices_(data, size) {}

  template <class Items>
  auto& pick(Items& items) {
    return *std::next(std::begin(items), below(std::size(items)));
  }

  size_t below(size_t end) { return choices_.ConsumeIntegralInRange<size_t>(0, end - 1); }

  void edit(Program& program) {
    while (choices_.remaining_bytes() > 0) {
      Node& node = pick(program.nodes);
      Tensor& tensor = pick(program.tensors);
      int* sizes[] = {&tensor.images, &tensor.height, &tensor.width, &tensor.channels};
      std::vector<int>* lists[] = {&node.inputs, &program.inputs, &program.outputs};
      const size_t kind = below(12);
      if (kind < 2) alter(*pick(sizes));
      if (kind == 2) tensor.type = Type(below(6));
      if (kind == 3) alter(node.output);
      if (kind == 4) edit_list(*pick(lists));
      if (kind == 5) node.kind = pick(program.nodes).kind;
      if (kind == 6 || kind == 7) resize_everywhere(program, *pick(sizes));
      if (kind > 7 && !node.fields.empty()) edit_field(pick(node.fields).second);
    }
  }

 private:
  void alter(int& value) {
    const int64_t old = value, small = below(70), power = int64_t{1} << small % 32;
    const int64_t values[] = {small,       -small,    old + small, old - small,
                              old * small, power - 1, power};
    value = int(pick(values));
  }

  void edit_list(std::vector<int>& tensors) {
    tensors.resize(below(4));
    if (!tensors.empty()) alter(pick(tensors));
  }

  // Its own copy, of an exact size, repeating what it held.
  char* resize(Field& field, int64_t size) {
    const int64_t old_bytes = field.size * size_of(field.type);
    Bytes& bytes = kept_.emplace_back(size * size_of(field.type));
    for (size_t at = 0; old_bytes > 0 && at < bytes.size(); at += old_bytes) {
      std::memcpy(&bytes[at], field.data, std::min<size_t>(old_bytes, bytes.size() - at));
    }
    field = {field.type, bytes.data(), size};
    return bytes.data();
  }

  void edit_field(Field& field) {
    const size_t kind = below(8);
    if (kind == 0) {
      int size = int(field.size);
      alter(size);
      resize(field, std::clamp<int64_t>(size, 0, kLargestField));
    } else if (kind == 1) {
      field.size = field.size * size_of(field.type) / 4;
      field.type = Type(below(4));
    } else if (field.size > 0) {
      char* bytes = resize(field, field.size);
      if (size_of(field.type) == 1) return void(std::memset(bytes, int(below(256)), field.size));
      int& value = reinterpret_cast<int*>(bytes)[below(field.size)];
      field.type == Type::kInt32 ? alter(value) : void(value = choices_.ConsumeIntegral<int>());
    }
  }

  // One size changes wherever it appears, which tends to give another valid program.
  void resize_everywhere(Program& program, int old) {
    int size = old;
    alter(size);
    for (Tensor& t : program.tensors) {
      for (int* own : {&t.images, &t.height, &t.width, &t.channels}) {
        if (*own == old) *own = size;
      }
    }
    if (old < 2 || size < 1 || below(2)) return;
    for (Node& node : program.nodes) {
      for (auto& [key, field] : node.fields) {
        const bool scales = key != "window" && key != "rounding" && field.size % old == 0;
        if (scales && field.size / old * size <= kLargestField) {
          resize(field, field.size / old * size);
        } else if (key == "groups" && field.size == 1 && field.type == Type::kInt32) {
          int& groups = *reinterpret_cast<int*>(resize(field, 1));
          if (groups == old) groups = size;
        }
      }
    }
  }

  FuzzedDataProvider choices_;
  std::list<Bytes> kept_;
};

// An excerpt may begin and end in pixels, and a program may not.
void make_ends_dense(Program& program) {
  static const int32_t kBits = 16, kNo = 0;
  static std::list<int32_t> counts;
  counts.clear();
  const auto is_pixels = [&](int number) {
    return size_t(number) < program.tensors.size() && !program.tensors[number].is_dense();
  };
  auto& outputs = program.outputs;
  outputs.erase(std::remove_if(outputs.begin(), outputs.end(), is_pixels), outputs.end());
  for (int& input : program.inputs) {
    if (!is_pixels(input)) continue;
    const Tensor t = program.tensors[input];
    const auto number = [](const int32_t& value) { return Field{Type::kInt32, &value, 1}; };
    const double count = double(t.images) * t.height * t.width * t.channels;
    counts.push_back(int32_t(std::clamp<double>(count, 0, INT32_MAX)));
    const int bytes = int(program.tensors.size());
    program.tensors.push_back({Type::kBytes, 1, 1, 1, counts.back()});
    program.nodes.insert(program.nodes.begin(), {"convert",
                                                 "",
                                                 {bytes},
                                                 input,
                                                 {{"count", number(counts.back())},
                                                  {"bits", number(kBits)},
                                                  {"signed", number(kNo)},
                                                  {"channels_last", number(kNo)}}});
    input = bytes;
  }
}

}  // namespace
}  // namespace eightfold

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace eightfold;
  static const auto starts = read_starts();
  static const std::vector<std::string> isas = available_isas();
  static const std::shared_ptr<ThreadPool> pools[] = {std::make_shared<ThreadPool>(1),
                                                      std::make_shared<ThreadPool>(3)};
  Editor editor(data, size);
  const Kernels& kernels = kernels_for(editor.pick(isas));
  const auto& pool = pools[editor.below(4) == 0];
  const Start& start = editor.pick(editor.pick(starts));
  Program program = excerpt(start, 1 + editor.below(4));
  editor.edit(program);
  make_ends_dense(program);
  try {
    run_if_quick(Executable(program, kernels, pool));
  } catch (const std::invalid_argument&) {
  }
  return 0;
}
