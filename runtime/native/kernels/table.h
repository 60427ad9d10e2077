// Every kernel, built for one instruction set's traits. Only files under isa/ include this.
#pragma once

#include "add.h"
#include "attention.h"
#include "boundary.h"
#include "gate.h"
#include "gelu.h"
#include "norm.h"
#include "pool.h"
#include "product.h"
#include "resize.h"
#include "scale.h"
#include "shuffle.h"
#include "slide.h"
#include "slide_halving.h"
#include "wide.h"
#include "winograd.h"
#include "winograd_product.h"

namespace eightfold {
namespace {

template <class V>
constexpr void set_winograd(Kernels& kernels) {
  kernels.winograd_input = winograd_input<V>;
  kernels.winograd_product = winograd_product<V>;
  kernels.folds_terms = V::kFoldsTerms;
  kernels.winograd_output = winograd_output<V>;
}

// constexpr, so that no code built for a missing instruction set runs while the library loads.
template <class V>
constexpr Kernels make_kernels() {
  Kernels kernels{};
  kernels.lanes = V::kLanes;
  kernels.tile_vectors = V::kTileVectors;
  kernels.tile_pixels = V::kTilePixels;
  kernels.needs_pair_rule = V::kNeedsPairRule;
  kernels.convolve = multiply<V, Term::kSharedBytes>;
  kernels.depthwise = multiply<V, Term::kOwnBytes>;
  kernels.interleave = interleave<V>;
  if constexpr (V::kLargestSlide >= 1) kernels.slide[0] = slide<V, 1>;
  if constexpr (V::kLargestSlide >= 3) kernels.slide[1] = slide<V, 3>;
  if constexpr (V::kLargestSlide >= 3 && V::kLanes == 8) kernels.slide_halving = slide_halving<V>;
  if constexpr (V::kLargestSlide >= 5) kernels.slide[2] = slide<V, 5>;
  if constexpr (V::kWinograd) set_winograd<V>(kernels);
  kernels.max_pool = max_pool<V>;
  kernels.average_pool = average_pool<V>;
  kernels.add = add<V>;
  kernels.quantize = quantize<V>;
  kernels.dequantize = dequantize<V>;
  kernels.lookup = lookup<V>;
  kernels.select_channels = select_channels<V>;
  kernels.multiply_codes = multiply_codes<V>;
  kernels.gate_codes = gate_codes<V>;
  kernels.apply_gate = apply_gate<V>;
  kernels.prelu = prelu<V>;
  kernels.stretch_row = stretch_row<V>;
  kernels.blend_to_codes = blend_to_codes<V>;
  kernels.blend_to_floats = blend_to_floats<V>;
  kernels.mix[int(Formula::kAffine)] = mix<V, Formula::kAffine>;
  kernels.mix[int(Formula::kSlopes)] = mix<V, Formula::kSlopes>;
  kernels.mix[int(Formula::kSum)] = mix<V, Formula::kSum>;
  kernels.mix[int(Formula::kProduct)] = mix<V, Formula::kProduct>;
  kernels.mix[int(Formula::kBytes)] = mix<V, Formula::kBytes>;
  kernels.mix[int(Formula::kGelu)] = gelu<V>;
  kernels.split_bytes = split_bytes<V>;
  kernels.quantize_wide = quantize_wide<V>;
  kernels.max_pool_wide = max_pool_wide<V>;
  kernels.average_pool_wide = average_pool_wide<V>;
  kernels.blend_to_wide = blend_to_wide<V>;
  kernels.normalise_pixels = normalise_pixels<V>;
  kernels.normalise_channels = normalise_channels<V>;
  kernels.add_moments = add_moments<V>;
  kernels.multiply_rows = multiply_rows<V>;
  kernels.attend = attend<V>;
  return kernels;
}

}  // namespace
}  // namespace eightfold
