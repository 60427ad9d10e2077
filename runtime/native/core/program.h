// A program at one input size, as runtime/native_graph.py makes it. Nothing in it is trusted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "../kernels/kernels.h"

namespace eightfold {

// No tensor, and no working copy of one, may be larger, so that int32 can hold any offset.
constexpr int64_t kMostBytes = int64_t{1} << 30;

// kInt8 is for fields alone. A kFloat tensor may hold int32 for the steps that take whole numbers.
// kBytes is an input or an output of another type than float, which only "convert" touches.
enum class Type { kUint8, kInt8, kInt32, kFloat, kBytes };

constexpr int size_of(Type type) { return type == Type::kInt32 || type == Type::kFloat ? 4 : 1; }
constexpr int highest_code(Type type) { return type == Type::kInt32 ? kHighestWideCode : 255; }

// Codes and sums are stored pixel by pixel. Dense tensors keep the model's own order of axes.
struct Tensor {
  Type type;
  int images, height, width, channels;
  int pitch = 0;  // bytes from one pixel to the next; the executable sets it

  bool is_dense() const { return type == Type::kFloat || type == Type::kBytes; }
  int64_t pixels() const { return int64_t{height} * width; }
  int64_t row_bytes() const { return int64_t{width} * pitch; }
  int64_t image_bytes() const { return pixels() * pitch; }
  int64_t elements() const { return images * pixels() * channels; }
  bool same_size(const Tensor& other) const {
    return images == other.images && height == other.height && width == other.width &&
           channels == other.channels;
  }
};

// An array that belongs to the caller, and is only read while the executable is made.
struct Field {
  Type type;
  const void* data;
  int64_t size;
};

// The accessors throw std::invalid_argument, naming the node, unless the field is as asked.
struct Node {
  std::string kind, name;
  std::vector<int> inputs;
  int output;
  std::map<std::string, Field> fields;

  void require(bool condition, const char* what) const;
  int64_t size(const char* key) const;
  const uint8_t* bytes(const char* key, int64_t size) const;
  const int8_t* signed_bytes(const char* key, int64_t size) const;
  const int32_t* integers(const char* key, int64_t size) const;
  const float* floats(const char* key, int64_t size) const;
  std::string text(const char* key) const;
  int integer(const char* key, int low, int high) const;
  float real(const char* key) const { return *floats(key, 1); }
  Rounding rounding(const char* key = "rounding") const;
  Rounding rounding_to(Type type) const;  // int32 takes wide codes, or rescaled sums
};

struct Program {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
  std::vector<int> inputs, outputs;

  // Checks the tensors' sizes, and that each is written once, before it is read. Inputs and outputs
  // are dense, and lie in the caller's memory.
  void validate() const;
};

}  // namespace eightfold
