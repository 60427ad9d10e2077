// A tensor seen as [outer][size][inner], around one of its axes.
typedef struct {
  int32_t outer, size, inner;
} Axis;
