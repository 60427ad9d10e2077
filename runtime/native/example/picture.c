#include "picture.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_SIDE = 20000 };

/* The next number of a header, with the blank after it; or 0. */
static int header_number(FILE* file) {
  int c, number = 0;
  while (isspace(c = getc(file)) || c == '#') {
    if (c == '#') {
      while ((c = getc(file)) != '\n' && c != EOF) continue;
    }
  }
  for (; isdigit(c) && number <= LONGEST_SIDE; c = getc(file)) number = 10 * number + (c - '0');
  return number <= LONGEST_SIDE ? number : 0;
}

const char* read_picture(const char* path, int channels, picture* result) {
  FILE* file = fopen(path, "rb");
  if (!file) return "it cannot be opened";
  const int form = getc(file) == 'P' ? getc(file) : 0, own = form == '6' ? 3 : 1;
  const int width = header_number(file), height = header_number(file);
  const size_t count = (size_t)width * height;
  const char* fault = NULL;
  uint8_t* pixels = NULL;
  if ((form != '5' && form != '6') || count == 0 || header_number(file) != 255) {
    fault = "it is not a binary PPM or PGM of 8 bits. Make one with `convert photo.jpg photo.ppm`";
  } else if (!(pixels = malloc(count * channels))) {
    fault = "out of memory";
  }
  for (size_t i = 0; !fault && i < count; ++i) {
    uint8_t p[3] = {0};
    if (fread(p, own, 1, file) != 1) fault = "it is cut off";
    if (own > channels) p[0] = (uint8_t)(0.299 * p[0] + 0.587 * p[1] + 0.114 * p[2] + 0.5);
    for (int c = 0; c < channels; ++c) pixels[i * channels + c] = p[c % own];
  }
  fclose(file);
  *result = (picture){width, height, channels, pixels};
  return fault;
}

static double clamp(double x, double low, double high) { return fmin(fmax(x, low), high); }

static double level(double x) { return floor(clamp(x + 0.5, 0, 255)); }

/* The pixel that stands for `at`. Each library breaks ties by its own rounding errors. */
static int nearest(int size, int scaled, int at, int is_opencv) {
  const double ratio = (double)size / scaled;
  double centre = ratio / 2;
  for (int i = 0; i < at; ++i) centre += ratio;
  return (int)fmin(is_opencv ? at * (1 / ((double)scaled / size)) : centre, size - 1);
}

/* Pixel `at` of a line of `size` pixels, once that is scaled to `scaled` pixels. */
static double resampled(const double* line, int size, int scaled, int at, const char* method) {
  const int is_opencv = !strncmp(method, "opencv", 6), is_cubic = strstr(method, "cubic") != NULL;
  if (strstr(method, "nearest")) return line[nearest(size, scaled, at, is_opencv)];
  /* Pillow widens its filter as it shrinks a picture, cuts it at the edges, and rounds after
   * each pass. OpenCV does none of these. */
  const double ratio = (double)size / scaled, centre = (at + 0.5) * ratio;
  const double width = is_opencv ? 1 : fmax(ratio, 1), slope = is_opencv ? -0.75 : -0.5;
  const double reach = is_cubic ? 2 * width : width;
  double sum = 0, total = 0;
  for (int i = (int)floor(centre - reach + 0.5); i + 0.5 < centre + reach; ++i) {
    const int inside = (int)clamp(i, 0, size - 1);
    if (inside != i && !is_opencv) continue;
    const double d = fabs(i + 0.5 - centre) / width;
    const double cubic =
        (d - 1) * (d < 1 ? (slope + 2) * d * d - d - 1 : slope * (d - 2) * (d - 2));
    const double weight = is_cubic ? cubic : 1 - d;
    sum += weight * line[inside], total += weight;
  }
  return is_opencv ? sum : level(sum / total);
}

/* The picture is scaled to width x height, and its corner is put at (left, top) of the input. */
typedef struct placement {
  int width, height, left, top;
} placement;

static placement place(const picture* source, const e8_preprocessing* steps) {
  const double w = source->width, h = source->height;
  double width, height;
  if (!strncmp(steps->resize, "letterbox", 9)) {
    const double scale = fmin(steps->width / w, steps->height / h);
    if (strcmp(steps->resize, "letterbox")) {
      return (placement){(int)fmax(w * scale, 1), (int)fmax(h * scale, 1), 0, 0};
    }
    width = fmax(rint(w * scale), 1), height = fmax(rint(h * scale), 1);
    return (placement){(int)width, (int)height, (int)(steps->width - width) / 2,
                       (int)(steps->height - height) / 2};
  }
  /* The small addend makes up for the fraction's rounding to float. */
  width = floor((double)steps->width / steps->crop_fraction + 1e-3);
  height = floor((double)steps->height / steps->crop_fraction + 1e-3);
  if (!strcmp(steps->resize, "crop")) {
    /* torchvision rounds down. For an oblong input only timm has a rule, and rounds to nearest. */
    const double shrink = fmin(w / width, h / height);
    const int is_square = width == height;
    width = is_square ? floor(w / shrink + 1e-6) : rint(w / shrink);
    height = is_square ? floor(h / shrink + 1e-6) : rint(h / shrink);
  }
  return (placement){(int)width, (int)height, -(int)rint((width - steps->width) / 2),
                     -(int)rint((height - steps->height) / 2)};
}

static void put(const e8_tensor* input, void* buffer, size_t index, double value) {
  const double code = input->scale ? rint(value / input->scale) + input->zero_point : rint(value);
  if (input->type == E8_FLOAT32) ((float*)buffer)[index] = (float)value;
  if (input->type == E8_UINT8) ((uint8_t*)buffer)[index] = (uint8_t)clamp(code, 0, 255);
  if (input->type == E8_INT8) ((int8_t*)buffer)[index] = (int8_t)clamp(code, -128, 127);
}

const char* fill_input(const picture* source, const e8_preprocessing* steps, const e8_tensor* input,
                       void* buffer) {
  if (input->type > E8_INT8) return "this example feeds only float32, uint8 and int8";
  const placement at = place(source, steps);
  const int width = steps->width, height = steps->height, channels = steps->channels;
  const int channels_last = steps->layout[input->rank - 1] == 'C';
  const char* method = steps->interpolation;
  /* One channel at a time: a row of it, and then all its columns once the rows are scaled. */
  const size_t across = source->width, down = source->height;
  double* row = malloc((across + width * down) * sizeof *row);
  if (!row) return "out of memory";
  double* columns = row + across;
  const int left = at.left > 0 ? at.left : 0, right = (int)fmin(at.left + at.width, width);
  for (int c = 0; c < channels; ++c) {
    for (size_t y = 0; y < down; ++y) {
      for (size_t x = 0; x < across; ++x) row[x] = source->pixels[(y * across + x) * channels + c];
      for (int x = left; x < right; ++x) {
        columns[x * down + y] = resampled(row, source->width, at.width, x - at.left, method);
      }
    }
    const size_t own = steps->bgr ? channels - 1 - c : c;
    for (int x = 0; x < width; ++x) {
      for (int y = 0; y < height; ++y) {
        const int is_inside = x >= left && x < right && y >= at.top && y < at.top + at.height;
        const double pixel =
            is_inside ? resampled(columns + x * down, source->height, at.height, y - at.top, method)
                      : steps->pad_value;
        const size_t spot = (size_t)y * width + x;
        put(input, buffer, channels_last ? spot * channels + own : own * height * width + spot,
            (clamp(level(pixel), steps->low, steps->high) - steps->mean[c]) / steps->std[c]);
      }
    }
  }
  free(row);
  return NULL;
}
