// How far an operand moves from one image, pixel and channel to the next: 0 where it is broadcast.
typedef struct {
  int32_t image, pixel, channel;
} Steps;

typedef struct {
  int32_t images, pixels, channels;
  Steps a, b;
} Pairing;

static inline int32_t pixel_start(const Steps* steps, int32_t image, int32_t pixel) {
  return image * steps->image + pixel * steps->pixel;
}
