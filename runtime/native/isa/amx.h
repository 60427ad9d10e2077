// Intel's tile registers. Assembly, since not every compiler that we allow has the intrinsics.
#pragma once

#include "../kernels/vectors.h"

namespace eightfold {
namespace {

// Tiles 0 to 3 are sums, 4 and 5 left factors, 6 and 7 right ones. Other libraries count on finding
// their own shapes again, so those are put back.
class TileShapes {
 public:
  explicit TileShapes(int terms) {
    Shapes own{};
    own.palette = 1;
    for (int tile = 0; tile < 8; ++tile) {
      own.row_bytes[tile] = uint16_t(tile / 2 == 2 ? 4 * terms : kTileRowBytes);
      own.rows[tile] = uint8_t(tile / 2 == 3 ? terms : kTileRows);
    }
    asm volatile("sttilecfg %0; ldtilecfg %1" : "=m"(before_) : "m"(own) : "memory");
  }
  ~TileShapes() { asm volatile("ldtilecfg %0" : : "m"(before_) : "memory"); }

 private:
  struct alignas(64) Shapes {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } before_;
};

template <int kTile>
EIGHTFOLD_INLINE void load_tile(const void* from, ptrdiff_t step) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(step), "i"(kTile) : "memory");
}

template <int kTile>
EIGHTFOLD_INLINE void store_tile(void* to, ptrdiff_t step) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(step), "i"(kTile) : "memory");
}

// Adds the product of a tile of uint8 and one of int8.
template <int kSums, int kLeft, int kRight>
EIGHTFOLD_INLINE void multiply_tile() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace
}  // namespace eightfold
