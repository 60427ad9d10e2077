/* Prints the five classes that score highest for a picture: classify MODEL.e8 PICTURE.ppm */
#include <eightfold.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "picture.h"

#ifdef _WIN32
#include <windows.h>

/* e8_open takes UTF-8, and Windows gives `main` its arguments in the user's code page. */
static const char* in_utf8(const char* path) {
  static wchar_t wide[4096];
  static char text[3 * 4096];
  const int length = MultiByteToWideChar(CP_ACP, 0, path, -1, wide, 4096);
  return WideCharToMultiByte(CP_UTF8, 0, wide, length, text, sizeof text, NULL, NULL) ? text : path;
}
#else
static const char* in_utf8(const char* path) { return path; }
#endif

static void stop_if(const char* fault, const char* subject) {
  if (!fault) return;
  fprintf(stderr, "classify: %s%s%s\n", subject, *subject ? ": " : "", fault);
  exit(1);
}

static float score(const e8_tensor* output, const void* values, size_t i) {
  if (output->type == E8_FLOAT32) return ((const float*)values)[i];
  const int code =
      output->type == E8_INT8 ? ((const int8_t*)values)[i] : ((const uint8_t*)values)[i];
  return output->scale ? output->scale * (code - output->zero_point) : code;
}

static void print_class(const e8_model* model, size_t number, float value) {
  const char* name = e8_metadata(model, "model_info.labels");
  for (size_t i = 0; name && i < number; ++i)
    name = strchr(name, ' ') ? strchr(name, ' ') + 1 : NULL;
  printf("class %zu\t%g\t%.*s\n", number, value, name ? (int)strcspn(name, " ") : 0,
         name ? name : "");
}

static void print_best(const e8_model* model, const void* values) {
  const e8_tensor* output = e8_output(model, 0);
  stop_if(output->type > E8_INT8 ? "this example reads only float32, uint8 and int8" : NULL,
          output->name);
  size_t count = output->bytes / (output->type == E8_FLOAT32 ? 4 : 1), best[5];
  if (output->rank > 1) count /= output->shape[0]; /* the first of a batch */
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) {
    size_t place = kept < 5 ? kept++ : 5;
    for (; place > 0 && score(output, values, i) > score(output, values, best[place - 1]);
         --place) {
      if (place < 5) best[place] = best[place - 1];
    }
    if (place < 5) best[place] = i;
  }
  for (size_t i = 0; i < kept; ++i) print_class(model, best[i], score(output, values, best[i]));
}

int main(int count, char** arguments) {
  stop_if(count != 3 ? "MODEL.e8 PICTURE.ppm" : NULL, "usage");
  e8_model* model = e8_open(in_utf8(arguments[1]), 1);
  stop_if(model ? NULL : e8_last_error(), "");
  const e8_preprocessing* steps = e8_stored_preprocessing(model);
  stop_if(steps ? NULL : "it does not say how to prepare a picture. Quantize it on images",
          arguments[1]);
  stop_if(e8_output_count(model) == 1 ? NULL : "a classifier has one output", arguments[1]);

  void *input = calloc(e8_input(model, 0)->bytes, 1), *output = malloc(e8_output(model, 0)->bytes);
  stop_if(input && output ? NULL : "out of memory", "");
  picture photo;
  stop_if(read_picture(arguments[2], steps->channels, &photo), arguments[2]);
  stop_if(fill_input(&photo, steps, e8_input(model, 0), input), arguments[1]);

  const void* inputs[] = {input};
  void* outputs[] = {output};
  stop_if(e8_run(model, inputs, outputs) ? e8_last_error() : NULL, "");
  print_best(model, output);

  free(photo.pixels), free(input), free(output);
  e8_close(model);
  return 0;
}
