#include "schedule.h"

#include <limits>

namespace eightfold {
namespace {

// These suit a second-level cache of 512 KB to 2 MB.
constexpr int64_t kWorthStreamingBytes = 256 << 10;
constexpr int64_t kStreamedWeightBytes = 400 << 10;
constexpr int64_t kStripBytes = 128 << 10;

// Between threads, streaming also saves passing rows from one core's cache to another's.
constexpr int64_t kWorthKeepingLocalBytes = 64 << 10;

// Costs are in multiply-adds, for each byte: written, prefetched, or taken from another core.
constexpr int64_t kCostOfAByte = 6, kCostOfAWeight = 3, kCostOfAnExchange = 24;
constexpr int64_t kWorthAThread = 200'000;

Range share(int count, int granule, int part, int parts) {
  const int64_t units = divide_up(count, granule);
  const auto edge = [&](int i) {
    return std::min(count, int(divide_up(units * i, parts)) * granule);
  };
  return {edge(part), edge(part + 1)};
}

class Scheduler {
 public:
  Scheduler(const Program& program, const std::vector<Layer>& layers, int threads)
      : tensors_(program.tensors),
        readers_(count_readers(program)),
        layers_(layers),
        threads_(threads) {}

  Stage stage_from(int first) const {
    int last = first;
    int64_t weight_bytes = step(first).weight_bytes;
    while (last + 1 - first < kMostStageLayers && streams_into_next(last) &&
           (weight_bytes += step(last + 1).weight_bytes) <= kStreamedWeightBytes &&
           output(last + 1).height >= 4 * threads_) {
      ++last;
    }
    Stage stage = last == first ? alone(first) : streamed({first, last + 1});
    stage.images = step(last).whole_batch ? 1 : output(last).images;
    return stage;
  }

  // Whether a batch's tensors cost more to fetch than its weights do for each image again.
  bool prefers_single_images(const Stage& stage) const {
    int64_t bytes = output(stage.layers.end - 1).image_bytes(), weight_bytes = 0;
    for (int input : layers_[stage.layers.begin].inputs) bytes += tensors_[input].image_bytes();
    for (int i = stage.layers.begin; i < stage.layers.end; ++i)
      weight_bytes += step(i).weight_bytes;
    return stage.images > 1 && bytes * stage.images > kStreamedWeightBytes && bytes > weight_bytes;
  }

 private:
  const Step& step(int layer) const { return *layers_[layer].step; }
  const Tensor& output(int layer) const { return tensors_[layers_[layer].output]; }

  bool streams_into_next(int layer) const {
    if (size_t(layer) + 1 == layers_.size()) return false;
    const Layer& next = layers_[layer + 1];
    const int tensor = layers_[layer].output;
    if (step(layer).whole_batch || !next.step->streams || next.inputs[0] != tensor ||
        readers_[tensor] != 1) {
      return false;
    }
    const int64_t bytes = output(layer).image_bytes();
    if (threads_ == 1) return bytes >= kWorthStreamingBytes;
    // Rows that two threads both read are then computed by both.
    const Range rows =
        share(output(layer + 1).height, next.step->row_granule, threads_ / 2, threads_);
    if (rows.size() == 0) return false;
    const int computed = round_up(next.step->rows_read(rows).size(), step(layer).row_granule);
    const double excess =
        double(computed) / output(layer).height - double(rows.size()) / output(layer + 1).height;
    return bytes >= kWorthKeepingLocalBytes &&
           excess * step(layer).cost() <= 2 * kCostOfAnExchange * bytes / threads_;
  }

  // Threads that share out rows each fetch all the weights; those that share out channels
  // exchange their inputs and outputs. Takes the grid of both in which the busiest thread finishes
  // first.
  Stage alone(int layer) const {
    const Step& work = step(layer);
    const int images = work.whole_batch ? output(layer).images : 1;
    const int rows = work.pieces ? work.pieces : output(layer).height * images;
    int64_t input_bytes = 0;
    if (!layers_[layer].inputs.empty())
      input_bytes = tensors_[layers_[layer].inputs[0]].image_bytes();
    const int64_t cost = work.cost() + kCostOfAByte * images * output(layer).image_bytes();
    const int64_t all = cost + kCostOfAByte * (input_bytes + work.weight_bytes);
    const int threads = int(std::clamp<int64_t>(all / kWorthAThread, 1, threads_));

    int row_parts = 1, block_parts = 1;
    double best = std::numeric_limits<double>::infinity();
    for (int down = threads; down >= 1; --down) {
      const int across = std::min(threads / down, work.blocks);
      const double row_share = double(share(rows, work.row_granule, 0, down).size()) / rows;
      const double block_share = double(divide_up(work.blocks, across)) / work.blocks;
      const double exchanged = (input_bytes + output(layer).image_bytes()) * (1 - 1.0 / across);
      const double time = (cost * block_share + kCostOfAnExchange * exchanged) * row_share +
                          kCostOfAWeight * work.weight_bytes * block_share;
      if (time < best) best = time, row_parts = down, block_parts = across;
    }

    Stage stage{{layer, layer + 1}, {}, {}};
    for (int part = 0; part < row_parts * block_parts; ++part) {
      const Call call{layer, share(rows, work.row_granule, part / block_parts, row_parts),
                      share(work.blocks, 1, part % block_parts, block_parts)};
      if (call.rows.size() > 0) stage.calls.push_back({call});
    }
    return stage;
  }

  // Each thread takes its rows of the last layer through all the layers, a strip at a time.
  Stage streamed(Range layers) const {
    const int last = layers.end - 1, height = output(last).height;
    int64_t bytes = 0;
    for (int layer = layers.begin; layer < last; ++layer) bytes += output(layer).image_bytes();
    const int granule = step(last).row_granule;
    const int strip = round_up(int(std::max<int64_t>(2, kStripBytes * height / bytes)), granule);

    Stage stage{layers, {}, std::vector<int>(layers.size() - 1)};
    for (int part = 0; part < threads_; ++part) {
      const Range rows = share(height, granule, part, threads_);
      if (rows.size() == 0) continue;
      std::vector<Range> limits(layers.size(), rows), held(layers.size(), Range{0, 0});
      // Rows that read only padding need nothing from the layers before.
      for (int i = layers.size() - 1; i > 0 && limits[i].size() > 0; --i) {
        limits[i - 1] = step(layers.begin + i).rows_read(limits[i]);
      }
      stage.calls.emplace_back();
      for (int y = rows.begin; y < rows.end; y += strip) {
        call(stage, {last, {y, std::min(y + strip, rows.end)}, {0, step(last).blocks}}, limits,
             held);
      }
    }
    return stage;
  }

  // Adds a call, after those that bring the rows it reads into the strip buffer before it.
  void call(Stage& stage, const Call& wanted, const std::vector<Range>& limits,
            std::vector<Range>& held) const {
    if (const int source = wanted.layer - 1, i = source - stage.layers.begin; i >= 0) {
      const Range needed = step(wanted.layer).rows_read(wanted.rows);
      if (needed.size() > 0 && needed.end > held[i].end) {
        const int begin = std::max(needed.begin, held[i].end);
        const int count = round_up(needed.end - begin, step(source).row_granule);
        const Range fresh{begin, std::min(begin + count, limits[i].end)};
        const Call producer{source,
                            fresh,
                            {0, step(source).blocks},
                            needed.begin,
                            needed.begin - held[i].begin,
                            begin - needed.begin};
        held[i] = {needed.begin, fresh.end};
        stage.strip_rows[i] = std::max(stage.strip_rows[i], held[i].size());
        call(stage, producer, limits, held);
      }
    }
    stage.calls.back().push_back(wanted);
  }

  const std::vector<Tensor>& tensors_;
  const std::vector<int> readers_;
  const std::vector<Layer>& layers_;
  const int threads_;
};

}  // namespace

std::vector<Stage> schedule(const Program& program, const std::vector<Layer>& layers, int threads) {
  const Scheduler scheduler(program, layers, threads);
  std::vector<Stage> stages;
  for (int first = 0; size_t(first) < layers.size(); first = stages.back().layers.end) {
    stages.push_back(scheduler.stage_from(first));
  }
  for (int begin = 0, end = 1; size_t(begin) < stages.size(); begin = end++) {
    const auto joins = [&](int i) {
      return stages[i].images == stages[begin].images && scheduler.prefers_single_images(stages[i]);
    };
    while (size_t(end) < stages.size() && joins(begin) && joins(end)) ++end;
    for (int i = begin; i < end; ++i) stages[i].pass = {begin, end};
  }
  return stages;
}

}  // namespace eightfold
