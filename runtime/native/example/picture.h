/* Reads a picture, and makes a model's input of it as `eightfold run` does. */
#ifndef PICTURE_H
#define PICTURE_H

#include <eightfold.h>

typedef struct picture {
  int width, height, channels;
  uint8_t* pixels; /* row by row: R, G, B or grey. From malloc */
} picture;

/* A binary PPM or PGM file, as a picture of 1 or 3 channels. Returns NULL, or what is wrong. */
const char* read_picture(const char* path, int channels, picture* result);

/* Writes the first image of an input. Returns NULL, or what is wrong. */
const char* fill_input(const picture* source, const e8_preprocessing* steps, const e8_tensor* input,
                       void* buffer);

#endif
