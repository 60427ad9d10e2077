// Packs the terms of a panel, keeping int16 partial sums exact where the kernels have them.
#include "conv.h"

namespace eightfold {
namespace {

struct Term {
  int32_t offset;
  const int8_t* weights;
};

// Moves to the front, two by two, terms whose four products in each int16 lane cannot saturate.
// Returns how many such couples there are.
int join_terms(std::vector<Term>& terms, int size) {
  constexpr size_t kMostCandidates = 32;
  // For each pair of weights, the sum of the positive ones; then that of the negative ones.
  std::vector<uint8_t> masses(terms.size() * size);
  for (size_t term = 0; term < terms.size(); ++term) {
    const int8_t* __restrict weights = terms[term].weights;
    uint8_t* __restrict mass = &masses[term * size];
    for (int i = 0; i < size / 2; ++i) {
      const int8_t a = weights[2 * i], b = weights[2 * i + 1];
      const uint8_t positive = uint8_t((a > 0 ? a : 0) + (b > 0 ? b : 0));
      mass[i] = positive;
      mass[size / 2 + i] = uint8_t(positive - a - b);
    }
  }
  const auto fit_together = [&](size_t first, size_t second) {
    const uint8_t *a = &masses[first * size], *b = &masses[second * size];
    uint8_t excess = 0;
    for (int i = 0; i < size; ++i) {
      const uint8_t room = uint8_t(128 - a[i]);
      excess |= uint8_t(std::max(b[i], room) - room);
    }
    return excess == 0;
  };

  std::vector<Term> joined, single;
  std::vector<bool> taken(terms.size());
  for (size_t first = 0; first < terms.size(); ++first) {
    if (taken[first]) continue;
    const size_t end = std::min(terms.size(), first + 1 + kMostCandidates);
    size_t second = first + 1;
    while (second < end && (taken[second] || !fit_together(first, second))) ++second;
    if (second == end) {
      single.push_back(terms[first]);
    } else {
      taken[second] = true;
      joined.insert(joined.end(), {terms[first], terms[second]});
    }
  }
  terms = joined;
  terms.insert(terms.end(), single.begin(), single.end());
  return int(joined.size() / 2);
}

}  // namespace

bool keeps_pair_rule(const int8_t* weights, int size) {
  int16_t broken = 0;
  for (int i = 0; i < size; i += 2) {
    const int16_t sum = int16_t(weights[i] + weights[i + 1]);
    broken |= int16_t(sum > 128 || sum < -128);
  }
  return !broken;
}

int8_t* PanelBuilder::start(int vectors, const std::vector<int32_t>& offsets) {
  vectors_ = vectors;
  offsets_ = offsets;
  weights_.assign(offsets.size() * vectors * setup_.kernels.lanes * 4, 0);
  return weights_.data();
}

Panel PanelBuilder::finish(const int32_t* bias, bool may_join) {
  const Kernels& kernels = setup_.kernels;
  if (kernels.weight_run) return finish_in_runs(bias);
  const int size = vectors_ * kernels.lanes * 4;
  std::vector<Term> terms;
  std::vector<std::vector<int8_t>> split_off;
  for (size_t term = 0; term < offsets_.size(); ++term) {
    int8_t* weights = &weights_[term * size];
    if (std::all_of(weights, weights + size, [](int8_t w) { return w == 0; })) continue;
    terms.push_back({offsets_[term], weights});
    if (!kernels.needs_pair_rule || keeps_pair_rule(weights, size)) continue;
    int8_t* odd = split_off.emplace_back(size).data();
    for (int i = 1; i < size; i += 2) std::swap(odd[i], weights[i]);
    terms.push_back({offsets_[term], odd});
  }
  if (terms.empty()) terms.push_back({offsets_[0], weights_.data()});
  const int couples = may_join && kernels.needs_pair_rule ? join_terms(terms, size) : 0;

  int32_t* offsets = setup_.constants.allocate<int32_t>(terms.size());
  int8_t* packed = setup_.constants.allocate<int8_t>(terms.size() * size);
  for (size_t i = 0; i < terms.size(); ++i) {
    offsets[i] = terms[i].offset;
    std::memcpy(packed + i * size, terms[i].weights, size);
  }
  return {packed, offsets, bias, int(terms.size()), vectors_, couples};
}

}  // namespace eightfold
