// Packs the terms of a panel, keeping int16 partial sums exact where the kernels have them.
#include "../kernels/vectors.h"
#include "conv.h"

namespace eightfold {
namespace {

struct Term {
  int32_t offset;
  const int8_t* weights;
};

using Bytes = Vectors<16>::Bytes;
using Shorts = Vectors<16>::Shorts;

template <class V>
bool is_zero(V vector) {
  const auto halves = (VectorOf<uint64_t, 16>::Type)vector;
  return (halves[0] | halves[1]) == 0;
}

// For each pair of weights, the sum of the positive ones and that of the negative ones, as bytes.
// Returns whether none is above 128, which is the pair rule.
bool weigh_pairs(const int8_t* weights, int size, uint8_t* masses) {
  Shorts heaviest{};
  for (int i = 0; i < size; i += 16) {
    const auto pairs = load<Vectors<16>::Int>(weights + i);
    const Shorts a = (Shorts)(pairs << 8) >> 8, b = (Shorts)pairs >> 8;
    const Shorts positive = greater(a, Shorts{}) + greater(b, Shorts{}),
                 negative = positive - a - b;
    heaviest = greater(heaviest, greater(positive, negative));
    store(masses + i, (Vectors<16>::Int)positive | (Vectors<16>::Int)negative << 8);
  }
  return is_zero(heaviest > 128);
}

// Moves to the front, two by two, terms whose four products in each int16 lane cannot saturate.
// Each is tried with those shortly before it that are still single. Returns the number of couples.
int join_terms(std::vector<Term>& terms, const uint8_t* masses, size_t size) {
  constexpr int kMostApart = 32;
  std::vector<Term> joined;
  joined.reserve(terms.size());
  std::vector<int> singles;
  size_t oldest = 0;
  for (int term = 0; size_t(term) < terms.size(); ++term) {
    const uint8_t* own = masses + term * size;
    const auto fits = [&](int single) {
      const uint8_t* other = masses + single * size;
      Bytes excess{};
      for (size_t i = 0; i < size; i += 32) {  // x86 has no narrower vectors
        const Bytes room[] = {128 - load<Bytes>(own + i), 128 - load<Bytes>(own + i + 16)};
        excess |= (greater(load<Bytes>(other + i), room[0]) ^ room[0]) |
                  (greater(load<Bytes>(other + i + 16), room[1]) ^ room[1]);
      }
      return is_zero(excess);
    };
    while (oldest < singles.size() && singles[oldest] < term - kMostApart) ++oldest;
    const auto found = std::find_if(singles.begin() + oldest, singles.end(), fits);
    if (found == singles.end()) {
      singles.push_back(term);
      continue;
    }
    joined.push_back(terms[*found]), joined.push_back(terms[term]);
    singles.erase(found);
  }
  const int couples = int(joined.size() / 2);
  for (int term : singles) joined.push_back(terms[term]);
  terms.swap(joined);
  return couples;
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

Panel PanelBuilder::finish_whole(const int32_t* bias) {
  const int32_t* offsets = setup_.constants.copy(offsets_);
  return {setup_.constants.copy(weights_), offsets, bias, int(offsets_.size()), vectors_};
}

Panel PanelBuilder::finish(const int32_t* bias, bool may_join) {
  const Kernels& kernels = setup_.kernels;
  if (kernels.weight_run) return finish_in_runs(bias);
  const int size = vectors_ * kernels.lanes * 4;
  std::vector<Term> terms;
  terms.reserve(offsets_.size());
  std::vector<std::vector<int8_t>> split_off;
  const auto keeps_rule = [&](const int8_t* weights) {
    if (masses_.size() < terms.size() * size) masses_.resize(2 * terms.size() * size);
    return weigh_pairs(weights, size, &masses_[(terms.size() - 1) * size]);
  };
  for (size_t term = 0; term < offsets_.size(); ++term) {
    int8_t* weights = &weights_[term * size];
    const bool is_blank = is_zero(load<Bytes>(weights)) &&
                          std::all_of(weights, weights + size, [](int8_t w) { return w == 0; });
    if (is_blank) continue;
    Term& kept = terms.emplace_back();
    kept.offset = offsets_[term], kept.weights = weights;
    if (!kernels.needs_pair_rule || keeps_rule(weights)) continue;
    int8_t* odd = split_off.emplace_back(size).data();
    for (int i = 1; i < size; i += 2) std::swap(odd[i], weights[i]);
    keeps_rule(weights);
    terms.push_back({offsets_[term], odd});
    keeps_rule(odd);
  }
  int couples = 0;
  if (terms.empty()) {
    terms.push_back({offsets_[0], weights_.data()});
  } else if (may_join && kernels.needs_pair_rule) {
    couples = join_terms(terms, masses_.data(), size);
  }

  int32_t* offsets = setup_.constants.allocate<int32_t>(terms.size());
  int8_t* packed = setup_.constants.allocate<int8_t>(terms.size() * size);
  for (size_t i = 0; i < terms.size(); ++i) {
    offsets[i] = terms[i].offset;
    for (int at = 0; at < size; at += 16)
      store(packed + i * size + at, load<Bytes>(terms[i].weights + at));
  }
  return {packed, offsets, bias, int(terms.size()), vectors_, couples};
}

}  // namespace eightfold
