// What the steps that treat each pixel alone share.
#pragma once

#include "../core/step.h"
#include "../kernels/operands.h"

namespace eightfold {

// A task's rows of its first input and of its output.
inline PixelRun pixels_of(const Task& task) {
  const View &input = task.inputs[0], &output = task.output;
  return {input.row(task.rows.begin),
          output.row(task.rows.begin),
          input.pitch,
          output.pitch,
          task.rows.size() * output.width,
          output.channels};
}

// Every `count` pixels as one, padding included, so that narrow pixels still fill the vectors.
// The two pitches must be equal. The last run.pixels % count pixels are left out.
inline PixelRun joined(const PixelRun& run, int count) {
  const ptrdiff_t pitch = count * run.output_pitch;
  return {run.input, run.output, pitch, pitch, run.pixels / count, int(pitch)};
}

}  // namespace eightfold
