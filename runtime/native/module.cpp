// The Python face of the native core. runtime/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "core/program_file.h"
#include "isa/registry.h"

namespace nb = nanobind;

namespace eightfold {
namespace {

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using WritableArray = nb::ndarray<nb::c_contig, nb::device::cpu>;
using TensorRow = std::array<int, 5>;
using NodeRow =
    std::tuple<std::string, std::string, std::vector<int>, int, std::map<std::string, Array>>;

template <class AnyArray>
void require_aligned(const AnyArray& array) {
  if (array.size() > 0 && reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0) {
    throw std::invalid_argument("an array is not aligned");
  }
}

Type type_of(const Array& array) {
  require_aligned(array);
  const nb::dlpack::dtype dtype = array.dtype();
  if (dtype == nb::dtype<uint8_t>()) return Type::kUint8;
  if (dtype == nb::dtype<int8_t>()) return Type::kInt8;
  if (dtype == nb::dtype<int32_t>()) return Type::kInt32;
  if (dtype == nb::dtype<float>()) return Type::kFloat;
  throw std::invalid_argument("an array is not uint8, int8, int32 or float32");
}

void make_plan(Executable* self, const std::vector<TensorRow>& tensors,
               const std::vector<NodeRow>& nodes, std::vector<int> inputs, std::vector<int> outputs,
               const std::string& isa, std::shared_ptr<ThreadPool> pool,
               std::shared_ptr<SharedWeights> shared) {
  Program program{{}, {}, std::move(inputs), std::move(outputs)};
  for (const TensorRow& t : tensors)
    program.tensors.push_back({Type(t[0]), t[1], t[2], t[3], t[4]});
  for (const auto& [kind, name, reads, output, arrays] : nodes) {
    Node& node = program.nodes.emplace_back(Node{kind, name, reads, output, {}});
    for (const auto& [key, array] : arrays) {
      node.fields[key] = {type_of(array), array.data(), int64_t(array.size())};
    }
  }
  const nb::gil_scoped_release unlocked;
  new (self) Executable(std::move(program), kernels_for(isa), pool, shared);
}

template <class Pointer, class Arrays>
std::vector<Pointer> buffers(const Executable& executable, const std::vector<int>& tensors,
                             const Arrays& arrays) {
  if (arrays.size() != tensors.size()) throw std::invalid_argument("the wrong number of arrays");
  std::vector<Pointer> pointers;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Tensor& tensor = executable.program().tensors[tensors[i]];
    require_aligned(arrays[i]);
    if ((arrays[i].dtype() == nb::dtype<float>()) != (tensor.type == Type::kFloat) ||
        int64_t(arrays[i].nbytes()) != tensor.elements() * size_of(tensor.type)) {
      throw std::invalid_argument("an array differs from its tensor in size or type");
    }
    pointers.push_back(arrays[i].data());
  }
  return pointers;
}

std::vector<double> run(const Executable& executable, const std::vector<Array>& inputs,
                        const std::vector<WritableArray>& outputs, bool timed) {
  const auto from = buffers<const void*>(executable, executable.program().inputs, inputs);
  const auto to = buffers<void*>(executable, executable.program().outputs, outputs);
  std::vector<double> seconds(timed ? executable.layers().size() : 0);
  const nb::gil_scoped_release unlocked;
  const Layer* failed = executable.run(from.data(), to.data(), timed ? seconds.data() : nullptr);
  if (failed) throw std::out_of_range("at '" + failed->name + "' " + kOutOfRange);
  return seconds;
}

std::vector<std::tuple<std::string, std::string, int64_t>> layers(const Executable& executable) {
  std::vector<std::tuple<std::string, std::string, int64_t>> rows;
  for (const Layer& layer : executable.layers()) {
    const int images = executable.program().tensors[layer.output].images;
    rows.emplace_back(layer.name, layer.step->kernel, layer.step->macs * images);
  }
  return rows;
}

std::vector<std::pair<std::string, nb::dict>> notes(const ProgramFile& file,
                                                    const std::string& kind) {
  std::vector<std::pair<std::string, nb::dict>> found;
  for (const Node& note : file.notes) {
    if (note.kind != kind) continue;
    nb::dict& fields = found.emplace_back(note.name, nb::dict()).second;
    for (const auto& [key, field] : note.fields) {
      fields[key.c_str()] = nb::bytes(field.data, field.size * size_of(field.type));
    }
  }
  return found;
}

std::unique_ptr<Executable> load(const ProgramFile& file, const std::string& isa,
                                 std::shared_ptr<ThreadPool> pool) {
  const nb::gil_scoped_release unlocked;
  return file.load(kernels_for(isa), pool);
}

}  // namespace
}  // namespace eightfold

NB_MODULE(_native, module) {
  using namespace eightfold;
  nb::set_leak_warnings(false);  // a daemon thread may still hold an executable when Python exits
  module.def("available_isas", available_isas);
  module.def("measure_roofline",
             [](const std::string& isa) { return measure_roofline(kernels_for(isa)); });
  nb::class_<ThreadPool>(module, "ThreadPool").def(nb::init<int>());
  nb::class_<SharedWeights>(module, "SharedWeights").def(nb::init<>());
  nb::class_<Executable>(module, "Executable")
      .def("__init__", make_plan, nb::arg("tensors"), nb::arg("nodes"), nb::arg("inputs"),
           nb::arg("outputs"), nb::arg("isa"), nb::arg("pool"), nb::arg("shared") = nb::none())
      .def("run", run, nb::arg("inputs"), nb::arg("outputs").noconvert(), nb::arg("timed"))
      .def("layers", layers);
  nb::class_<ProgramFile>(module, "ProgramFile")
      .def("__init__",
           [](ProgramFile* self, nb::bytes path) { new (self) ProgramFile(path.c_str()); })
      .def("notes", notes)
      .def("load", load);
}
