// The one list of node kinds that compute. runtime/ops/ and runtime/floats/ encode them.
#include "../core/step.h"

namespace eightfold {

using Maker = std::unique_ptr<Step>(const Setup&);

Maker make_add, make_average_pool, make_concat, make_constant, make_conv, make_dequantize,
    make_gate, make_gather, make_lookup, make_max_pool, make_quantize, make_depth_to_space,
    make_multiply, make_prelu, make_resize_linear, make_resize_nearest, make_select_channels,
    make_softmax, make_mix, make_split_bytes, make_wide_lookup, make_embedding, make_norm,
    make_products, make_convert, make_float_join, make_float_map, make_float_product,
    make_float_reduce, make_float_take, make_float_top;

std::unique_ptr<Step> make_step(const Setup& setup) {
  static constexpr std::pair<const char*, Maker*> kMakers[] = {
      {"add", make_add},
      {"average_pool", make_average_pool},
      {"concat", make_concat},
      {"constant", make_constant},
      {"conv", make_conv},
      {"dequantize", make_dequantize},
      {"gate", make_gate},
      {"gather", make_gather},
      {"lookup", make_lookup},
      {"max_pool", make_max_pool},
      {"quantize", make_quantize},
      {"depth_to_space", make_depth_to_space},
      {"multiply", make_multiply},
      {"prelu", make_prelu},
      {"resize_linear", make_resize_linear},
      {"resize_nearest", make_resize_nearest},
      {"select_channels", make_select_channels},
      {"softmax", make_softmax},
      {"mix", make_mix},
      {"split_bytes", make_split_bytes},
      {"wide_lookup", make_wide_lookup},
      {"attention", make_products},
      {"embedding", make_embedding},
      {"norm", make_norm},
      {"product", make_products},
      {"convert", make_convert},
      {"float_join", make_float_join},
      {"float_map", make_float_map},
      {"float_product", make_float_product},
      {"float_reduce", make_float_reduce},
      {"float_take", make_float_take},
      {"float_top", make_float_top},
  };
  const auto* found = std::find_if(std::begin(kMakers), std::end(kMakers),
                                   [&](const auto& row) { return setup.node.kind == row.first; });
  setup.require(found != std::end(kMakers), "a known kind");
  std::unique_ptr<Step> step = found->second(setup);
  if (step->kernel.empty()) step->kernel = setup.node.kind;
  return step;
}

}  // namespace eightfold
