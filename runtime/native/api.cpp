// The C face of the native core. No exception leaves it.
#if !EIGHTFOLD_SHARED
#elif defined(_WIN32)
#define E8_API __declspec(dllexport)
#else
#define E8_API __attribute__((visibility("default")))
#endif

#include <cstdio>
#include <stdexcept>

#include "core/program_file.h"
#include "eightfold.h"
#include "isa/registry.h"

using namespace eightfold;

struct e8_model {
  e8_model(const ProgramFile& file, int threads)
      : ports{file.inputs, file.outputs}, isa(available_isas().front()) {
    for (int side : {0, 1}) {
      for (const Port& port : ports[side]) {
        tensors[side].push_back({port.name.c_str(), e8_type(port.type), int(port.shape.size()),
                                 port.shape.data(), port.bytes, port.scale, port.zero_point});
      }
    }
    for (const Node& note : file.notes) {
      if (note.kind == "metadata") metadata[note.name] = note.text("text");
      if (note.kind == "preprocessing") read_preprocessing(note);
    }
    executable = file.load(kernels_for(isa), std::make_shared<ThreadPool>(threads));
    executable->prepare();
  }

  void read_preprocessing(const Node& note) {
    layout = note.text("layout"), resize = note.text("resize");
    interpolation = note.text("interpolation");
    const bool fits = ports[0].size() == 1 && ports[0][0].shape.size() == layout.size();
    note.require(fits, "one input, with the axes of its layout");
    const auto size_along = [&](char axis) {
      const size_t at = layout.find(axis);
      return at < layout.size() ? int(ports[0][0].shape[at]) : 1;
    };
    e8_preprocessing& found = preprocessing.emplace();
    found.layout = layout.c_str(), found.resize = resize.c_str();
    found.interpolation = interpolation.c_str();
    found.height = size_along('H'), found.width = size_along('W'), found.channels = size_along('C');
    note.require(found.channels == 1 || found.channels == 3, "one channel or three");
    std::copy_n(note.floats("mean", found.channels), found.channels, found.mean);
    std::copy_n(note.floats("std", found.channels), found.channels, found.std);
    found.low = note.floats("window", 2)[0], found.high = note.floats("window", 2)[1];
    found.bgr = note.integer("bgr", 0, 1);
    found.crop_fraction = note.real("crop_fraction");
    note.require(found.crop_fraction > 0 && found.crop_fraction <= 1, "a fraction to crop");
    found.pad_value = note.integer("pad_value", 0, 255);
  }

  const std::vector<Port> ports[2];  // the inputs, then the outputs
  std::vector<e8_tensor> tensors[2];
  std::map<std::string, std::string, std::less<>> metadata;
  std::optional<e8_preprocessing> preprocessing;
  std::string isa, layout, resize, interpolation;
  std::unique_ptr<Executable> executable;
};

namespace {

thread_local char last_error[1024];

int fail(const char* subject, const char* what) {
  std::snprintf(last_error, sizeof last_error, "%.600s: %s", subject, what);
  return 1;
}

template <class... Source>
e8_model* open_model(const char* subject, int threads, Source... source) {
  try {
    return new e8_model(ProgramFile(source...), threads);
  } catch (const std::bad_alloc&) {
    fail(subject, "out of memory");
  } catch (const std::exception& error) {
    fail(subject, error.what());
  }
  return nullptr;
}

// The first tensor that has no usable buffer, if any.
const e8_tensor* without_buffer(const std::vector<e8_tensor>& tensors, const void* const* buffers) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!buffers || !buffers[i]) return &tensors[i];
    const auto address = reinterpret_cast<uintptr_t>(buffers[i]);
    if (tensors[i].type == E8_FLOAT32 && address % sizeof(float) != 0) return &tensors[i];
  }
  return nullptr;
}

const e8_tensor* tensor_at(const e8_model* model, int side, int index) {
  const bool exists = model && index >= 0 && size_t(index) < model->tensors[side].size();
  return exists ? &model->tensors[side][index] : nullptr;
}

}  // namespace

e8_model* e8_open(const char* path, int threads) {
  if (!path) return fail("e8_open", "the path is NULL"), nullptr;
  return open_model(path, threads, path);
}

e8_model* e8_open_memory(const void* data, size_t size, int threads) {
  if (!data) return fail("e8_open_memory", "the data is NULL"), nullptr;
  return open_model("the model in memory", threads, data, size);
}

int e8_run(e8_model* model, const void* const* inputs, void* const* outputs) {
  if (!model) return fail("e8_run", "the model is NULL");
  const e8_tensor* lacking = without_buffer(model->tensors[0], inputs);
  if (!lacking) lacking = without_buffer(model->tensors[1], outputs);
  if (lacking) return fail(lacking->name, "its buffer is NULL, or not aligned for its type");
  try {
    const Layer* failed = model->executable->run(inputs, outputs);
    return failed ? fail(failed->name.c_str(), kOutOfRange) : 0;
  } catch (const std::exception&) {
    return fail("e8_run", "out of memory");
  }
}

const char* e8_last_error(void) { return last_error; }

void e8_close(e8_model* model) { delete model; }

int e8_input_count(const e8_model* model) { return model ? int(model->tensors[0].size()) : 0; }
int e8_output_count(const e8_model* model) { return model ? int(model->tensors[1].size()) : 0; }
const e8_tensor* e8_input(const e8_model* model, int index) { return tensor_at(model, 0, index); }
const e8_tensor* e8_output(const e8_model* model, int index) { return tensor_at(model, 1, index); }

const e8_preprocessing* e8_stored_preprocessing(const e8_model* model) {
  return model && model->preprocessing ? &*model->preprocessing : nullptr;
}

const char* e8_metadata(const e8_model* model, const char* key) {
  if (!model || !key) return nullptr;
  const auto found = model->metadata.find(key);
  return found == model->metadata.end() ? nullptr : found->second.c_str();
}

const char* e8_isa(const e8_model* model) { return model ? model->isa.c_str() : nullptr; }
