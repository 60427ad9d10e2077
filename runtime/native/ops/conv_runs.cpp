// Panels in the order that Arm's instructions take.
//
// dotprod and i8mm read eight bytes of a pixel at a time, so shorter runs get zero weights. sdot
// and smull need int8 on both sides: the input is xored with 128, and the bias makes up for it.
#include "conv.h"

namespace eightfold {
namespace {

// The first and last half of a term, as masks on a channel's four weights.
constexpr uint32_t kFirstHalf = 0x0000FFFF, kWhole = ~0u;

// Four bytes of input, and the weights that meet them.
struct Slot {
  int32_t offset;
  const int8_t* weights;
  uint32_t mask;
};

// With runs of two, products two bytes apart are added in int16. Only 2 * -128 * -128 overflows.
bool can_overflow(const int8_t* weights, int size) {
  bool found = false;
  for (int i = 0; i < size; i += 4) {
    found |= (weights[i] == -128 && weights[i + 2] == -128) ||
             (weights[i + 1] == -128 && weights[i + 3] == -128);
  }
  return found;
}

// Gives each slot that the next does not adjoin a partner with zero weights.
std::vector<Slot> in_pairs(const std::vector<Slot>& slots) {
  std::vector<Slot> paired;
  for (size_t i = 0; i < slots.size(); ++i) {
    const Slot blank{slots[i].offset + 4, slots[i].weights, 0};
    paired.push_back(slots[i]);
    const bool adjoins = i + 1 < slots.size() && slots[i + 1].offset == blank.offset;
    paired.push_back(adjoins ? slots[++i] : blank);
  }
  return paired;
}

}  // namespace

// Each group of one or two terms is stored as [vector][run of the group][lane][byte of the run].
Panel PanelBuilder::finish_in_runs(const int32_t* bias) {
  const Kernels& kernels = setup_.kernels;
  const int lanes = kernels.lanes, channels = vectors_ * lanes, size = channels * 4;
  const int group = pairs_terms_ ? 2 : 1, run = std::min(kernels.weight_run, 4 * group);

  std::vector<Slot> slots;
  for (size_t term = 0; term < offsets_.size(); ++term) {
    const int8_t* weights = &weights_[term * size];
    if (std::all_of(weights, weights + size, [](int8_t w) { return w == 0; })) continue;
    const bool splits = run == 2 && can_overflow(weights, size);
    slots.push_back({offsets_[term], weights, splits ? kFirstHalf : kWhole});
    if (splits) slots.push_back({offsets_[term], weights, ~kFirstHalf});
  }
  if (slots.empty()) slots.push_back({offsets_[0], weights_.data(), 0});
  if (pairs_terms_) slots = in_pairs(slots);

  std::vector<int> places;  // by term of the group, channel and half of the term
  for (int term = 0; term < group; ++term) {
    for (int half = 0; half < 2 * channels; ++half) {
      const int vector = half / 2 / lanes, lane = half / 2 % lanes, byte = 4 * term + half % 2 * 2;
      places.push_back(vector * lanes * 4 * group + (byte / run * lanes + lane) * run + byte % run);
    }
  }

  int32_t* own_bias = setup_.constants.allocate<int32_t>(channels);
  int32_t* offsets = setup_.constants.allocate<int32_t>(slots.size());
  int8_t* packed = setup_.constants.allocate<int8_t>(slots.size() * size);
  std::vector<uint32_t> totals(channels);
  for (size_t i = 0; i < slots.size(); ++i) {
    const Slot slot = slots[i];
    const int* place = &places[i % group * 2 * channels];
    int8_t* to = packed + i / group * group * size;
    offsets[i] = slot.offset;
    for (int channel = 0; channel < channels; ++channel, place += 2) {
      uint32_t word;
      std::memcpy(&word, slot.weights + 4 * channel, 4);
      word &= slot.mask;
      const uint16_t low = uint16_t(word), high = uint16_t(word >> 16);
      std::memcpy(to + place[0], &low, 2);
      std::memcpy(to + place[1], &high, 2);
      totals[channel] += int8_t(low) + int8_t(low >> 8) + int8_t(high) + int8_t(high >> 8);
    }
  }
  // Signed codes are 128 too low, and the bias makes up for it.
  const uint32_t shift = kernels.to_signed ? 128 : 0;
  for (int channel = 0; channel < channels; ++channel) {
    own_bias[channel] = int32_t(bias[channel] + shift * totals[channel]);
  }
  return {packed, offsets, own_bias, int(slots.size()), vectors_};
}

}  // namespace eightfold
