// A sliding window along one axis.
typedef struct {
  int32_t size, outputs, kernel, stride, dilation, before;
} Span;

typedef struct {
  int32_t images, channels;
  Span rows, columns;
} Window;

// The taps of one output that lie inside the input: `count` of them from tap `first` on, which
// reads the input at `place`.
typedef struct {
  int32_t first, count, place;
} Taps;

static inline Taps taps_inside(const Span* span, int32_t output) {
  Taps taps;
  taps.first = 0;
  taps.count = span->kernel;
  taps.place = output * span->stride - span->before;
  for (; taps.count && taps.place < 0; taps.place += span->dilation) ++taps.first, --taps.count;
  while (taps.count && taps.place + (taps.count - 1) * span->dilation >= span->size) --taps.count;
  if (!taps.count) taps.first = taps.place = 0;
  return taps;
}
