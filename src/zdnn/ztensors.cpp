// A transformed tensor is a dense array of pages. Each tile is one run of them, and so is itself a
// transformed tensor, where it lies. It ends where the values do, since padding may hold anything.
#include "zdnn/ztensors.h"

#include <atomic>

#include "split/planner.h"
#include "zdnn/crew.h"

namespace onepass::zdnn {
namespace {

// Long enough to hide the cost of a call, and short enough to give several threads work.
constexpr int64_t tile_pages = 256;

// In the order of memory.
Dims extents_of(const zdnn_tensor_desc& description) {
  return {description.dim4, description.dim1, description.dim3, description.dim2};
}
constexpr int64_t in_a_page[] = {1, row_cells, 1, page_rows};

struct Job {
  Formula formula;
  float clip;
  std::byte* operands[2];
  Dims extents;
  const split::Array& out;  // With an element at the start of each page.
  const split::Tiling& tiling;
  std::atomic<bool> violated = false;
};

class PageWorker final : public Worker {
 public:
  PageWorker(Call& call, Job& job) : Worker(call), job_(job) {
    if (std::ranges::count(job.operands, job.out.view.data) > 0)
      copy_ = take_pages(job.tiling.cut(job.out, 0).size());
  }

 private:
  void work_on(int64_t tile) override {
    const View& whole = job_.out.view;
    const View part = job_.tiling.cut(job_.out, tile);
    const int64_t offset = part.data - whole.data;
    const auto extent = [&](int axis) {
      const int64_t first = offset / whole.byte_strides[axis] % whole.shape[axis];
      return static_cast<uint32_t>(std::min(part.shape[axis] * in_a_page[axis],
                                            job_.extents[axis] - first * in_a_page[axis]));
    };
    const Pages out{part.data, {extent(0), extent(2), extent(3), extent(1)}};
    // zDNN does not promise that it can work in place.
    if (copy_ != nullptr) std::memcpy(copy_, part.data, part.size() * page_bytes);
    const auto operand = [&](int i) {
      return Pages{job_.operands[i] == whole.data ? copy_ : job_.operands[i] + offset, out.extents};
    };
    if (apply(job_.formula, operand(0), operand(1), job_.clip, out)) job_.violated = true;
  }

  Job& job_;
  std::byte* copy_ = nullptr;
};

}  // namespace

Dims pages_along(const zdnn_tensor_desc& description) {
  Dims shape = extents_of(description);
  for (int axis = 0; axis < shape.size(); ++axis)
    shape[axis] = ceil_div(shape[axis], in_a_page[axis]);
  return shape;
}

bool run(Call& call, Formula formula, const zdnn_ztensor& a, const zdnn_ztensor& b, float clip,
         zdnn_ztensor& out) {
  const Limits limits = ask_limits(call.name);
  const Dims extents = extents_of(*out.transformed_desc);
  split::Array array{View(out.buffer, DType::uint8, pages_along(*out.transformed_desc))};
  // The limit on a dimension is met by one on the size, under which tiles remain runs.
  int64_t pages = std::min(tile_pages, limits.max_pages);
  for (int axis = 0; axis < extents.size(); ++axis) {
    int64_t& stride = array.view.byte_strides[axis];
    if (extents[axis] > limits.max_dim)
      pages = std::min(pages, limits.max_dim / in_a_page[axis] * stride);
    stride *= page_bytes;
  }
  const split::Tiling tiling(array.view.shape, all_axes(4), {1, 1, 1, 1},
                             {.elements = pages, .column_unit = 1, .row_unit = 1});
  Job job{formula, clip,  {static_cast<std::byte*>(a.buffer), static_cast<std::byte*>(b.buffer)},
          extents, array, tiling};
  out.is_transformed = false;
  share_tiles(call, tiling.count(), [&] { return std::make_unique<PageWorker>(call, job); });
  out.is_transformed = true;
  return job.violated;
}

}  // namespace onepass::zdnn
