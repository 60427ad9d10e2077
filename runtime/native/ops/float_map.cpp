// A "function" of each element of up to three inputs.
#include <cmath>

#include "../isa/registry.h"
#include "float_step.h"

namespace eightfold {
namespace {

// In double, so that the float is nearly always the nearest one, whatever the C library.
template <double (*Function)(double, double), int Arity>
bool in_double(const float* const* operands, float* output, int count) {
  const float *a = operands[0], *b = operands[Arity - 1];
  for (int i = 0; i < count; ++i) output[i] = float(Function(a[i], b[i]));
  return true;
}

double logarithm(double a, double) { return std::log(a); }
double log_of_one_plus(double a, double) { return std::log1p(a); }
double sine(double a, double) { return std::sin(a); }
double cosine(double a, double) { return std::cos(a); }
double arctangent(double a, double) { return std::atan(a); }
double power(double a, double b) { return std::pow(a, b); }
double remainder_of(double a, double b) { return std::fmod(a, b); }

template <int64_t (*Function)(int64_t, int64_t)>
bool on_whole_numbers(const float* const* operands, float* output, int count) {
  bool fits = true;
  for (int i = 0; i < count; ++i) {
    int32_t a, b;
    std::memcpy(&a, operands[0] + i, 4);
    std::memcpy(&b, operands[1] + i, 4);
    const int64_t exact = Function(a, b);
    const auto kept = int32_t(exact);
    std::memcpy(output + i, &kept, 4);
    fits &= kept == exact;
  }
  return fits;
}

int64_t whole_add(int64_t a, int64_t b) { return a + b; }
int64_t whole_subtract(int64_t a, int64_t b) { return a - b; }
int64_t whole_multiply(int64_t a, int64_t b) { return a * b; }
int64_t whole_divide(int64_t a, int64_t b) { return b ? a / b : INT64_MAX; }
int64_t whole_remainder(int64_t a, int64_t b) { return b ? a % b : INT64_MAX; }
int64_t whole_min(int64_t a, int64_t b) { return std::min(a, b); }
int64_t whole_max(int64_t a, int64_t b) { return std::max(a, b); }
int64_t whole_less(int64_t a, int64_t b) { return a < b; }
int64_t whole_equal(int64_t a, int64_t b) { return a == b; }

bool to_whole(const float* const* operands, float* output, int count) {
  for (int i = 0; i < count; ++i) {
    if (!(operands[0][i] >= -0x1p31f && operands[0][i] < 0x1p31f)) return false;
    const auto whole = int32_t(operands[0][i]);
    std::memcpy(output + i, &whole, 4);
  }
  return true;
}

constexpr FloatFunction kScalarFunctions[] = {
    {"log", 1, in_double<logarithm, 1>},
    {"log1p", 1, in_double<log_of_one_plus, 1>},
    {"sin", 1, in_double<sine, 1>},
    {"cos", 1, in_double<cosine, 1>},
    {"atan", 1, in_double<arctangent, 1>},
    {"power", 2, in_double<power, 2>},
    {"remainder", 2, in_double<remainder_of, 2>},
    {"to_whole", 1, to_whole},
    {"whole_add", 2, on_whole_numbers<whole_add>},
    {"whole_subtract", 2, on_whole_numbers<whole_subtract>},
    {"whole_multiply", 2, on_whole_numbers<whole_multiply>},
    {"whole_divide", 2, on_whole_numbers<whole_divide>},
    {"whole_remainder", 2, on_whole_numbers<whole_remainder>},
    {"whole_min", 2, on_whole_numbers<whole_min>},
    {"whole_max", 2, on_whole_numbers<whole_max>},
    {"whole_less", 2, on_whole_numbers<whole_less>},
    {"whole_equal", 2, on_whole_numbers<whole_equal>},
};

class Map : public FloatStep {
 public:
  explicit Map(const Setup& setup)
      : Map(setup, function_named(setup, setup.node.text("function"))) {}

  void run(const Task& task) const noexcept override {
    const auto spare = [&](int i) { return scratch_of(task) + i * kPiece; };
    const float* operands[3];
    for (int piece = task.rows.begin; piece < task.rows.end; ++piece) {
      const int first = piece * kPiece, count = std::min(kPiece, count_ - first);
      // The caller's buffers have no room for the rest of a vector.
      const bool is_ragged = count % kFloatGranule != 0;
      for (int i = 0; i < function_.arity; ++i) {
        if (walks_[i].is_uniform() && piece > task.rows.begin) continue;
        operands[i] = walks_[i].read(input_of(task, i), first, count, spare(i));
        if (is_ragged && operands[i] != spare(i)) {
          std::memcpy(spare(i), operands[i], count * sizeof(float));
          operands[i] = spare(i);
        }
      }
      float* to = output_of(task) + first;
      if (!function_.apply(operands, is_ragged ? spare(3) : to, count)) task.failed->store(this);
      if (is_ragged) std::memcpy(to, spare(3), count * sizeof(float));
    }
  }

 private:
  static constexpr int kPiece = 1024;

  Map(const Setup& setup, const FloatFunction& function)
      : FloatStep(setup, function.arity), function_(function) {
    for (int i = 0; i < function.arity; ++i) {
      setup.require(walks_.emplace_back(setup, i).count() == count_, "walks as long as its output");
    }
    kernel = std::string("float ") + function.name;
    pieces = divide_up(count_, kPiece);
    scratch_bytes = 4 * kPiece * sizeof(float);
  }

  const FloatFunction& function_;
  std::vector<Walk> walks_;
};

}  // namespace

const FloatFunction& function_named(const Setup& setup, const std::string& name) {
  const auto is_it = [&](const FloatFunction& function) { return name == function.name; };
  const FloatKernels& kernels = floats_beside(setup.kernels);
  const FloatFunction* end = kernels.functions + kernels.function_count;
  const FloatFunction* found = std::find_if(kernels.functions, end, is_it);
  if (found != end) return *found;
  found = std::find_if(std::begin(kScalarFunctions), std::end(kScalarFunctions), is_it);
  setup.require(found != std::end(kScalarFunctions), "a known function");
  return *found;
}

std::unique_ptr<Step> make_float_map(const Setup& setup) { return make<Map>(setup); }

}  // namespace eightfold
