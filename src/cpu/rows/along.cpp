// Vectors run along a row. It is reduced a block at a time, each block with its own maximum, and
// the blocks' states are merged pairwise. If the row is to be written, a second sweep finds it in
// the caches; results are gathered in a buffer across rows, so that they are converted and stored
// in bulk. Threads share the blocks of a few long rows, and merge them in the same order.
#include "core/threads.h"
#include "cpu/rows/methods.h"
#include "cpu/runs.h"
#include "onepass/runtime.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rows/along.cpp"
#include <hwy/foreach_target.h>

#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// Three buffers of this many doubles fit the first cache.
constexpr int64_t block_elements = 2048;

template <class F>
struct RowState {
  F shift = -largest<F>;
  F sum = 0;
  F moment = 0;
  F total = 0;
  F weight = 0;
};

// One thread's rows. x is read as T, and in place where it can be.
template <RowFamily family, class T>
class Rows {
  using F = Wide<T>;
  using V = Vector<F>;

 public:
  // `blocks` may have room for the state of each block of each row.
  explicit Rows(const RowTask& task, RowState<F>* blocks = nullptr)
      : task_(task), scale_(static_cast<F>(task.scale)), blocks_(blocks) {}

  void run(int64_t begin, int64_t end) {
    written_ = begin * task_.length;
    for (int64_t row = begin; row < end; ++row) finish(row, reduce_row(row), 0, task_.length);
    if constexpr (writes(family)) flush();
  }

  // The three steps for shared rows. The second leaves a row's state in place of its first block's.
  void reduce_blocks(int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block / per_row_, first = block % per_row_ * block_elements;
      if (is_ignored(label_of(row))) continue;
      blocks_[block] =
          reduce_block(row * task_.length + first, std::min(block_elements, task_.length - first));
    }
  }

  void merge_blocks(int64_t row) {
    blocks_[row * per_row_] = reduce_row(row);
    if constexpr (!writes(family)) finish(row, blocks_[row * per_row_], 0, 0);
  }

  void write_blocks(int64_t begin, int64_t end) {
    written_ = begin / per_row_ * task_.length + begin % per_row_ * block_elements;
    for (int64_t row = begin / per_row_; row * per_row_ < end; ++row) {
      const auto clamped = [&](int64_t block) {
        return std::clamp<int64_t>((block - row * per_row_) * block_elements, 0, task_.length);
      };
      finish(row, blocks_[row * per_row_], clamped(begin), clamped(end));
    }
    flush();
  }

 private:
  struct Block {
    const std::byte* x;
    const F* y;  // Null for ones.
    int64_t count;
  };

  Block read(int64_t position, int64_t count) {
    const View& x = task_.x.all;
    Block block{x_, nullptr, count};
    if (x.dtype == dtype_of<T>() && adjacent_from(x, position) >= count) {
      block.x = address_of(x, position);
    } else {
      read_run(x, position, count, {x_, dtype_of<T>()});
    }
    if (family != RowFamily::normalize && task_.y.all.data != nullptr) {
      read_run(task_.y.all, position, count, sink_of(y_));
      block.y = y_;
    }
    return block;
  }

  // Calls visit(i, x, y) for each vector of a block; the last one is padded.
  template <bool fetches, class Visit>
  HWY_INLINE static void for_each(const Block& block, const Visit& visit) {
    const Tag<F> d;
    const int64_t n = lanes<F>();
    const auto whole = [&](int64_t i) HWY_ATTR {
      visit(i, load_as<T>(d, block.x + i * sizeof(T)),
            block.y != nullptr ? LoadU(d, block.y + i) : Set(d, 1));
    };
    int64_t i = 0;
    for (; i + 4 * n <= block.count; i += 4 * n) {
      if constexpr (fetches)
        prefetch_beyond(block.x + (block_elements + i) * sizeof(T), 4 * n * sizeof(T));
      HWY_UNROLL(4)
      for (int64_t k = 0; k < 4; ++k) whole(i + k * n);
    }
    if constexpr (fetches)
      prefetch_beyond(block.x + (block_elements + i) * sizeof(T), (block.count - i) * sizeof(T));
    for (; i + n <= block.count; i += n) whole(i);
    if (i == block.count) return;
    const auto rest = static_cast<size_t>(block.count - i);
    const auto present = FirstN(d, rest);
    visit(
        i,
        IfThenElse(present, load_first<T>(d, block.x + i * sizeof(T), rest), Set(d, -infinity<F>)),
        block.y != nullptr ? LoadN(d, block.y + i, rest) : IfThenElseZero(present, Set(d, 1)));
  }

  RowState<F> reduce_block(int64_t position, int64_t count) {
    const Tag<F> d;
    const Block block = read(position, count);
    V shift = Set(d, -largest<F>);
    if (has_shift(family) && family != RowFamily::weigh && count >= 2 * lanes<F>()) {
      shift = Set(d, row_shift<T>(block.x, count));
    } else if constexpr (has_shift(family)) {
      for_each<false>(
          block, [&](int64_t, V x, V y) HWY_ATTR { shift = Max(shift, visible<family>(x, y)); });
      shift = shift_for(MaxOfLanes(d, shift));
    }
    RowState<F> state{GetLane(shift)};
    const RowOptions options = task_.options;
    with_detail<family>(options, [&](auto detail) HWY_ATTR {
      const V scale = Set(d, scale_);
      V sum = Zero(d), moment = sum, total = sum, weight = sum;
      for_each<true>(block, [&](int64_t, V x, V y) HWY_ATTR {
        add_to_row<family, decltype(detail)::value>(options, scale, x, y, shift, sum, moment, total,
                                                    weight);
      });
      state.sum = ReduceSum(d, sum);
      if (detail >= 1) state.moment = ReduceSum(d, moment);
      if (detail >= 2) state.total = ReduceSum(d, total);
      if (detail >= 2) state.weight = ReduceSum(d, weight);
    });
    return state;
  }

  [[nodiscard]] int64_t label_of(int64_t row) const {
    return task_.labels.data != nullptr ? read_index(task_.labels, row) : -1;
  }
  [[nodiscard]] bool is_ignored(int64_t label) const {
    return task_.labels.data != nullptr && label == task_.options.ignore_index;
  }

  RowState<F> reduce_row(int64_t row) {
    if (!reduces(family) || task_.length == 0 || is_ignored(label_of(row))) return {};
    return reduce(row, 0, task_.length);
  }

  RowState<F> reduce(int64_t row, int64_t first, int64_t count) {
    if (count <= block_elements) {
      return blocks_ != nullptr ? blocks_[row * per_row_ + first / block_elements]
                                : reduce_block(row * task_.length + first, count);
    }
    const Tag<F> d;
    const int64_t half = round_up(count / 2, block_elements);
    const RowState<F> parts[] = {reduce(row, first, half), reduce(row, first + half, count - half)};
    RowState<F> state{std::max(parts[0].shift, parts[1].shift)};
    for (const RowState<F>& part : parts) {
      V sum = Set(d, part.sum), moment = Set(d, part.moment);
      move_shift<family>(Set(d, scale_), Set(d, part.shift), Set(d, state.shift), sum, moment);
      state.sum += GetLane(sum);
      state.moment += GetLane(moment);
      state.total += part.total;
      state.weight += part.weight;
    }
    return state;
  }

  static F number_at(const View& view, const std::byte* address) {
    return static_cast<F>(read_number(address, view.dtype));
  }

  static std::byte* address_in(const RowNumbers& numbers, int64_t row, int plane) {
    return address_of(numbers.rows, row) + plane * numbers.plane_stride;
  }

  // Puts a row's numbers, or writes it from `begin` up to `end`.
  void finish(int64_t row, RowState<F> state, int64_t begin, int64_t end) {
    const Tag<F> d;
    const RowOptions& options = task_.options;
    const int64_t start = row * task_.length;
    const int64_t label = label_of(row);
    const bool ignored = is_ignored(label);
    const V scale = Set(d, scale_);
    V shift = Set(d, state.shift);
    const V sum = Set(d, state.sum);
    if constexpr (writes(family)) {
      const auto reader = [&](const RowNumbers& numbers) {
        return [&](int plane) HWY_ATTR {
          return Set(d, number_at(numbers.rows, address_in(numbers, row, plane)));
        };
      };
      V offset, a, b, c, peak;
      prepare_row<family>(options, scale, sum, reader(task_.numbers), reader(task_.given), shift,
                          offset, a, b, c, peak);
      const bool logarithm = options.logarithm;
      for (int64_t first = begin, count = 0; first < end; first += count, pending_ += count) {
        count = std::min(end - first, block_elements);
        if (pending_ + count > block_elements) flush();
        F* const out = out_ + pending_;
        if (ignored) {
          std::fill_n(out, count, F{0});
          continue;
        }
        for_each<!reduces(family)>(read(start + first, count), [&](int64_t i, V x, V y) HWY_ATTR {
          StoreU(write_to_row<family>(logarithm, scale, x, y, shift, offset, a, b, c), Tag<F>(),
                 out + i);
        });
        if (label >= first && label < first + count) out[label - first] += GetLane(peak);
      }
    } else {
      const auto put = [&](int plane, V vector) HWY_ATTR {
        const F value = ignored ? 0 : GetLane(vector);
        std::byte* const address = address_in(task_.numbers, row, plane);
        const DType dtype = task_.numbers.rows.dtype;
        dtype == dtype_of<F>() ? void(std::memcpy(address, &value, sizeof(F)))
                               : convert(source_of(&value), {address, dtype}, 1);
      };
      if constexpr (family == RowFamily::weigh) return put_weighted(options, shift, sum, put);
      const F chosen = ignored ? 0 : number_at(task_.x.all, address_of(task_.x.all, start + label));
      put_token(options, scale, Set(d, chosen), shift, sum, Set(d, state.moment),
                Set(d, state.total), Set(d, state.weight), put);
    }
  }

  void flush() {
    // A last, short run is read as a whole step.
    std::fill_n(out_ + pending_, step_elements, F{0});
    deliver_run(source_of(out_), task_.out.all, written_, pending_, stream_);
    written_ += pending_;
    pending_ = 0;
  }

  alignas(64) std::byte x_[block_elements * sizeof(T)];
  alignas(64) F y_[block_elements];
  alignas(64) F out_[block_elements + step_elements];
  const RowTask& task_;
  const F scale_;
  const bool stream_ =
      writes(family) && task_.out.all.data != task_.x.all.data && worth_streaming(task_.out.all);
  RowState<F>* const blocks_;
  const int64_t per_row_ = ceil_div(task_.length, block_elements);
  int64_t written_ = 0;
  int64_t pending_ = 0;
};

template <RowFamily family, class T>
void run_as(Call& call, const RowTask& task) {
  using Work = Rows<family, T>;
  if (task.count >= num_threads() || task.length < 2 * elements_per_task) {
    return parallel_for(call, task.count, grain_for(task.length + step_elements),
                        [&](int64_t begin, int64_t end) { Work(task).run(begin, end); });
  }
  const int64_t count = task.count * ceil_div(task.length, block_elements);
  const int64_t grain = grain_for(2 * block_elements);
  auto* const blocks = call.take<RowState<Wide<T>>>(count);
  parallel_for(call, reduces(family) ? count : 0, grain,
               [&](int64_t begin, int64_t end) { Work(task, blocks).reduce_blocks(begin, end); });
  parallel_for(call, task.count, task.count, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) Work(task, blocks).merge_blocks(row);
  });
  if constexpr (writes(family)) {
    parallel_for(call, count, grain,
                 [&](int64_t begin, int64_t end) { Work(task, blocks).write_blocks(begin, end); });
  }
}

}  // namespace

void run_rows(Call& call, const RowTask& task) {
  with_row_family(task.family, [&](auto tag) {
    constexpr RowFamily family = decltype(tag)::value;
    const auto run = [&]<class T>(T) { run_as<family, T>(call, task); };
    // The families that stage y gain too little from reading x in place to earn code for that.
    if constexpr (family == RowFamily::project || family == RowFamily::weigh) {
      with_wide_type(task.precision, run);
    } else {
      with_float_type(task.precision == DType::float64 ? DType::float64 : task.x.all.dtype, run);
    }
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run_along(Call& call, const RowTask& task) { ONEPASS_DISPATCH(run_rows)(call, task); }

}  // namespace onepass::cpu
#endif
