/* Runs the .e8 files that eightfold writes. C99 or C++. Apache-2.0. */
#ifndef EIGHTFOLD_H
#define EIGHTFOLD_H

#include <stddef.h>
#include <stdint.h>

#ifndef E8_API
#define E8_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct e8_model e8_model;

/* ONNX's numbers. A bool takes one byte. */
typedef enum e8_type {
  E8_FLOAT32 = 1,
  E8_UINT8 = 2,
  E8_INT8 = 3,
  E8_UINT16 = 4,
  E8_INT16 = 5,
  E8_INT32 = 6,
  E8_INT64 = 7,
  E8_BOOL = 9
} e8_type;

/* An input or an output. Its elements lie side by side, with the last axis innermost. */
typedef struct e8_tensor {
  const char* name;
  e8_type type;
  int rank;
  const int64_t* shape;
  size_t bytes;
  float scale; /* an element stands for scale * (element - zero_point); 0 if it is not quantized */
  int32_t zero_point;
} e8_tensor;

/* How a picture becomes the model's input: resize it, then take (pixel - mean) / std. */
typedef struct e8_preprocessing {
  const char* layout; /* "NCHW", "NHWC", "CHW", "HWC" or "NHW" */
  int height, width, channels;
  float mean[3], std[3];     /* for pixels from 0 to 255, in R, G, B order; grey has one of each */
  float low, high;           /* pixels are first clamped to these */
  int bgr;                   /* whether the input takes blue first */
  const char* resize;        /* "crop", "stretch", "letterbox" or "letterbox-corner" */
  const char* interpolation; /* one of the names that --interpolation takes */
  float crop_fraction;       /* the share of a side that "crop" and "stretch" keep */
  int pad_value;             /* of a letterbox's bars */
} e8_preprocessing;

/* Loads a model to run on 1 to 1024 threads, the caller's included. NULL on failure.
 * The path is UTF-8. The file, or the memory, is not needed afterwards. */
E8_API e8_model* e8_open(const char* path, int threads);
E8_API e8_model* e8_open_memory(const void* data, size_t size, int threads); /* aligned to 4 */

/* Takes a buffer for each input and each output, in the model's order, each aligned for its type.
 * No output may overlap another buffer. Returns 0 on success. It allocates nothing, unless another
 * thread is running the same model, which is allowed. */
E8_API int e8_run(e8_model* model, const void* const* inputs, void* const* outputs);

/* Why the last call that failed on this thread did so. Empty if none has. */
E8_API const char* e8_last_error(void);

/* Frees the model, and all that the calls below have returned. NULL is allowed. */
E8_API void e8_close(e8_model* model);

E8_API int e8_input_count(const e8_model* model);
E8_API int e8_output_count(const e8_model* model);

/* These return NULL if the model has no such thing. */
E8_API const e8_tensor* e8_input(const e8_model* model, int index);
E8_API const e8_tensor* e8_output(const e8_model* model, int index);
E8_API const e8_preprocessing* e8_stored_preprocessing(const e8_model* model);
/* For one, "model_info.labels" holds the names of the classes, with spaces between them. */
E8_API const char* e8_metadata(const e8_model* model, const char* key);

/* The instruction set that was chosen for this CPU, such as "avx2" or "dotprod". */
E8_API const char* e8_isa(const e8_model* model);

#ifdef __cplusplus
}
#endif

#endif
