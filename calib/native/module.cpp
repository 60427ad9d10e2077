#include "arrays.h"

NB_MODULE(_measure, module) {
  define_tails(module);
  define_patches(module);
  define_passes(module);
}
