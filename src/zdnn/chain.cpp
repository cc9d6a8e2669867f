// A chain on the host's arrays. Whatever its shape, a tile is packed into rows of 64 floats, so
// that it fills its pages and its cells keep their order. It is transformed, taken through all
// steps, and transformed back.
//
// zDNN refuses to convert NaN and what is out of range, in either direction. So such an element is
// replaced by 1 and marked as lost. The mark follows it through the steps, and ends as NaN.
#include "core/plan.h"
#include "cpu/cpu.h"
#include "split/split.h"
#include "split/tracker.h"
#include "zdnn/crew.h"
#include "zdnn/nnpa.h"
#include "zdnn/program.h"

namespace onepass::zdnn {
namespace {

// With its floats, a tile of a short chain stays in the second cache.
constexpr int64_t tile_pages = 64;
// In all buffers of a worker, so a chain that needs many gets smaller tiles.
constexpr int64_t worker_pages = 2048;

constexpr auto is_out_of_range = [](float x) {
  return std::bit_cast<uint32_t>(x) << 1 > std::bit_cast<uint32_t>(most_number) << 1;
};
// DLFLOAT16 has one pattern, of either sign, for both NaN and infinity.
constexpr auto is_no_number = [](uint16_t cell) { return (cell & 0x7FFF) == 0x7FFF; };
constexpr uint16_t cell_of_one = 0x3E00;

struct Job {
  const Program& program;
  const split::Tiling& tiling;
  std::span<const split::Array> inputs;
  std::span<const split::Array> outs;
};

class ChainWorker final : public Worker {
 public:
  ChainWorker(Call& call, const Job& job)
      : Worker(call), job_(job), buffers_(job.program.buffers), loaded_(job.inputs.size()) {
    const int64_t pages = ceil_div(job.tiling.cut(job.outs[0], 0).size(), page_cells);
    const int64_t cells = pages * page_cells;
    auto* const memory = reinterpret_cast<uint16_t*>(take_pages(pages * job.program.buffers));
    bool* const marks = take<bool>(cells * job.program.buffers);
    for (int i = 0; i < job.program.buffers; ++i)
      buffers_[i] = {memory + i * cells, marks + i * cells};
    for (float*& floats : floats_) floats = reinterpret_cast<float*>(take_pages(2 * pages));
  }

 private:
  struct Buffer {
    uint16_t* cells = nullptr;
    bool* lost = nullptr;
    bool has_lost = false;  // If not, `lost` is not set.
  };

  void work_on(int64_t tile) override {
    split::Tracker tracker(*this);
    const View first = job_.tiling.cut(job_.outs[0], tile);
    const View packed(floats_[0], first.shape);
    size_ = packed.size();
    cells_ = round_up(size_, row_cells);
    for (size_t i = 0; i < loaded_.size(); ++i) {
      const View input = job_.tiling.cut(job_.inputs[i], tile);
      // What is broadcast may still be there.
      if (coincide(input, loaded_[i])) continue;
      convert(input, packed);
      put(buffers_[i]);
      loaded_[i] = input;
    }
    if (cells_ > cells_of_numbers_) {
      for (const auto& [value, buffer] : job_.program.numbers) {
        cpu::run(*this, filling(value, merged(packed)));
        put(buffers_[buffer]);
      }
      cells_of_numbers_ = cells_;
    }
    tracker.lap(&SplitReport::split_seconds);
    for (const Program::Step& step : job_.program.steps) {
      if (step.formula == Formula::identity) {
        get(buffers_[step.a], floats_[0]);
        convert(packed, job_.tiling.cut(job_.outs[step.out], tile));
        tracker.lap(&SplitReport::merge_seconds);
      } else {
        has_map(step.formula) ? compute(step) : compute_on_cpu(step);
        tracker.lap(&SplitReport::compute_seconds);
      }
    }
  }

  void compute(const Program::Step& step) {
    Buffer& out = buffers_[step.out];
    out.has_lost = false;
    if (apply(step.formula, pages_of(buffers_[step.a]), pages_of(buffers_[step.b]), step.clip,
              pages_of(out))) {
      mark(out, out.cells, is_no_number, cell_of_one);
      if (!out.has_lost) lose_all(out);
    }
    pass_marks_on(step);
  }

  // For the formulas that z16 lacks.
  void compute_on_cpu(const Program::Step& step) {
    const int arity = arity_of(step.formula);
    MapInput operands[2];
    for (int i = 0; i < arity; ++i) {
      get(buffers_[i == 0 ? step.a : step.b], floats_[i]);
      operands[i].array = View(floats_[i], {size_});
    }
    const Instruction<double> program[] = {
        {Action::load, 0, 0}, {static_cast<Action>(step.formula), 1, 0}, {Action::write, 0, 0}};
    View out = operands[0].array;
    cpu::run(*this, ChainTask{program, 2, DType::float32, std::span(operands, arity), {&out, 1}});
    put(buffers_[step.out]);
    // These make an ordinary number of NaN, which here may stand for a large value of either sign.
    if (step.formula == Formula::exceeds || step.formula == Formula::portion) pass_marks_on(step);
  }

  void convert(const View& from, const View& to) {
    MapTask task = converting(from, to);
    plan_map(task);
    cpu::run(*this, task);
  }

  // From the first floats. The rest of the last row repeats an element, and so is in range with it.
  void put(Buffer& buffer) {
    float* const floats = floats_[0];
    std::fill(floats + size_, floats + cells_, floats[size_ - 1]);
    mark(buffer, floats, is_out_of_range, 1.0F);
    if (!transform(floats, pages_of(buffer))) return;
    std::fill_n(buffer.cells, cells_, cell_of_one);
    lose_all(buffer);
  }

  void get(const Buffer& buffer, float* floats) {
    if (transform_back(pages_of(buffer), floats)) std::fill_n(floats, size_, not_a_number<float>);
    for (int64_t i = 0; buffer.has_lost && i < size_; ++i) {
      if (buffer.lost[i]) floats[i] = not_a_number<float>;
    }
  }

  template <class T, class Test>
  void mark(Buffer& buffer, T* values, const Test& is_lost, T one) {
    buffer.has_lost = std::count_if(values, values + cells_, is_lost) > 0;
    for (int64_t i = 0; buffer.has_lost && i < cells_; ++i) {
      buffer.lost[i] = is_lost(values[i]);
      if (buffer.lost[i]) values[i] = one;
    }
  }

  // After a warning that no element accounts for, none can be trusted.
  void lose_all(Buffer& buffer) const {
    std::fill_n(buffer.lost, cells_, true);
    buffer.has_lost = true;
  }

  void pass_marks_on(const Program::Step& step) {
    Buffer& out = buffers_[step.out];
    for (const Buffer& operand : {buffers_[step.a], buffers_[step.b]}) {
      if (!operand.has_lost) continue;
      for (int64_t i = 0; i < cells_; ++i)
        out.lost[i] = operand.lost[i] || (out.has_lost && out.lost[i]);
      out.has_lost = true;
    }
  }

  [[nodiscard]] Pages pages_of(const Buffer& buffer) const {
    return {buffer.cells, {1, 1, static_cast<uint32_t>(cells_ / row_cells), row_cells}};
  }

  const Job& job_;
  std::vector<Buffer> buffers_;
  std::vector<View> loaded_;  // What each input's buffer holds.
  float* floats_[2];
  int64_t size_ = 0;   // Of the tile.
  int64_t cells_ = 0;  // In its rows.
  int64_t cells_of_numbers_ = 0;
};

}  // namespace

void run(Call& call, const ChainTask& task) {
  const Limits limits = ask_limits(call.name);
  if (task.outs[0].size() == 0) return;
  const Program program = assemble(task);
  // Tiles are packed in the order of the first result's memory.
  const Dims order = by_falling_stride(task.outs[0], all_axes(task.outs[0].rank()));
  std::vector<split::Array> arrays;
  split::Load load;
  for_each_view(task.inputs, task.outs, [&](const View& view) {
    arrays.push_back({select_axes(view, order)});
    load.widest = std::max(load.widest, size_of(view.dtype));
  });
  const int64_t pages = std::min({tile_pages, std::max<int64_t>(worker_pages / program.buffers, 1),
                                  limits.max_pages, limits.max_dim / page_rows});
  split::Limits of_tiles = split::limits_for(call, load);
  of_tiles.elements = std::min(of_tiles.elements, pages * page_cells);
  const split::Tiling tiling = split::plan(arrays, call.device, of_tiles);
  const std::span all(arrays);
  const Job job{program, tiling, all.first(task.inputs.size()), all.last(task.outs.size())};
  share_tiles(call, tiling.count(), [&] { return std::make_unique<ChainWorker>(call, job); });
}

}  // namespace onepass::zdnn
