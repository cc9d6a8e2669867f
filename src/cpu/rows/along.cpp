// Vectors run along a row. It is reduced a block at a time, each block with its own maximum, and
// the blocks' states are merged pairwise. If the row is to be written, a second sweep finds it in
// the caches; results that are converted or streamed are gathered in a buffer across rows, and
// stored in bulk. Threads share the blocks of a few long rows, and merge them in the same order.
#include "core/threads.h"
#include "cpu/rows/methods.h"
#include "cpu/runs.h"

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

// One thread's rows. x is read as T and y as Y, and in place where they can be.
template <RowFamily family, class T>
class Rows {
  using F = Wide<T>;
  using V = Vector<F>;
  using Y = std::conditional_t<family == RowFamily::project, T, F>;

 public:
  // `blocks` may have room for the state of each block of each row.
  explicit Rows(const RowTask& task, RowState<F>* blocks = nullptr)
      : x_(task.x.all),
        y_(task.y.all),
        task_(task),
        scale_(static_cast<F>(task.scale)),
        blocks_(blocks) {}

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
    const std::byte* y;  // Null for ones.
    int64_t count;
  };

  HWY_INLINE Block read(int64_t position, int64_t count) {
    const bool has_y = family == RowFamily::project ||
                       (family != RowFamily::normalize && task_.y.all.data != nullptr);
    return {x_.read(position, count), has_y ? y_.read(position, count) : nullptr, count};
  }

  // Calls visit(i, x, y, is_padded) for each vector of a block.
  template <bool fetches, class Visit>
  HWY_INLINE static void for_each(Block block, const Visit& visit) {
    const Tag<F> d;
    const int64_t n = lanes<F>();
    const bool has_y =
        family == RowFamily::project || (family != RowFamily::normalize && block.y != nullptr);
    const auto fetch_ahead = [&](int64_t i, int64_t count) HWY_ATTR {
      if constexpr (fetches)
        prefetch_beyond(block.x + (block_elements + i) * sizeof(T), count * sizeof(T));
      if constexpr (fetches && family == RowFamily::project)
        prefetch_beyond(block.y + (block_elements + i) * sizeof(Y), count * sizeof(Y));
    };
    const auto whole = [&](int64_t i) ONEPASS_INLINE_LAMBDA {
      visit(i, load_as<T>(d, block.x + i * sizeof(T)),
            has_y ? load_as<Y>(d, block.y + i * sizeof(Y)) : Set(d, 1), false);
    };
    int64_t i = 0;
    for (; i + 4 * n <= block.count; i += 4 * n) {
      fetch_ahead(i, 4 * n);
      HWY_UNROLL(4)
      for (int64_t k = 0; k < 4; ++k) whole(i + k * n);
    }
    fetch_ahead(i, block.count - i);
    for (; i + n <= block.count; i += n) whole(i);
    if (i == block.count) return;
    const auto rest = static_cast<size_t>(block.count - i);
    const auto present = FirstN(d, rest);
    visit(
        i,
        IfThenElse(present, load_first<T>(d, block.x + i * sizeof(T), rest), Set(d, -infinity<F>)),
        has_y ? load_first<Y>(d, block.y + i * sizeof(Y), rest)
              : IfThenElseZero(present, Set(d, 1)),
        true);
  }

  RowState<F> reduce_block(int64_t position, int64_t count) {
    const Tag<F> d;
    const Block block = read(position, count);
    V shift = Set(d, -largest<F>);
    if (has_shift(family) && family != RowFamily::weigh && count >= 2 * lanes<F>()) {
      shift = Set(d, row_shift<T>(block.x, count));
    } else if constexpr (has_shift(family)) {
      for_each<false>(block, [&](int64_t, V x, V y, bool)
                                 HWY_ATTR { shift = Max(shift, visible<family>(x, y)); });
      shift = shift_for(MaxOfLanes(d, shift));
    }
    RowState<F> state{GetLane(shift)};
    if (family == RowFamily::normalize && keeps_terms_) {
      V sum = Zero(d);
      F* const terms = make_room(count);
      for_each<true>(block, [&](int64_t i, V x, V, bool) HWY_ATTR {
        const V own = term(x, shift);
        StoreU(own, d, terms + i);
        sum = Add(sum, own);
      });
      state.sum = ReduceSum(d, sum);
      return state;
    }
    const RowOptions options = task_.options;
    with_detail<family>(options, [&](auto detail) HWY_ATTR {
      const V scale = Set(d, scale_);
      V sum = Zero(d), moment = sum, total = sum, weight = sum;
      V spare = sum;
      for_each<true>(block, [&](int64_t, V x, V y, bool) HWY_ATTR {
        add_to_row<family, decltype(detail)::value>(options, scale, x, y, shift, sum, moment, total,
                                                    weight);
        // Two sums take turns where no exponential hides the time that each addition waits.
        const V next = spare;
        if constexpr (family == RowFamily::project) spare = sum, sum = next;
      });
      state.sum = ReduceSum(d, family == RowFamily::project ? Add(sum, spare) : sum);
      if (detail >= 1) state.moment = ReduceSum(d, moment);
      if (detail >= 2) state.total = ReduceSum(d, total);
      if (detail >= 2) state.weight = ReduceSum(d, weight);
    });
    return state;
  }

  [[nodiscard]] int64_t label_of(int64_t row) const {
    return has_labels(family) ? read_index(task_.labels, row) : -1;
  }
  [[nodiscard]] bool is_ignored(int64_t label) const {
    return has_labels(family) && label == task_.options.ignore_index;
  }

  HWY_INLINE RowState<F> reduce_row(int64_t row) {
    if (!reduces(family) || task_.length == 0 || is_ignored(label_of(row))) return {};
    return per_row_ == 1 ? reduce_block(row * task_.length, task_.length)
                         : reduce(row, 0, task_.length);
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
      for (int64_t first = begin, count = 0; first < end; first += count) {
        count = std::min(end - first, block_elements);
        F* const buffer = make_room(count);
        F* const out = is_direct_ ? array_of<F>(task_.out.all) + start + first : buffer;
        const auto store = [&](int64_t i, V value, bool is_padded) ONEPASS_INLINE_LAMBDA {
          is_padded&& is_direct_ ? StoreN(value, Tag<F>(), out + i, count - i)
                                 : StoreU(value, Tag<F>(), out + i);
        };
        const auto write = [&](bool logarithm) ONEPASS_INLINE_LAMBDA {
          for_each<!reduces(family)>(
              read(start + first, count),
              [&](int64_t i, V x, V y, bool is_padded) ONEPASS_INLINE_LAMBDA {
                store(i, write_to_row<family>(logarithm, scale, x, y, shift, offset, a, b, c),
                      is_padded);
              });
        };
        if (family == RowFamily::normalize && keeps_terms_) {
          int64_t i = 0;
          for (; i + lanes<F>() <= count; i += lanes<F>())
            store(i, Mul(LoadU(d, buffer + i), a), false);
          if (i < count) store(i, Mul(LoadU(d, buffer + i), a), true);
        } else if (ignored) {
          std::fill_n(out, count, F{0});
        } else {
          !has_labels(family) && options.logarithm ? write(true) : write(false);
          if (label >= first && label < first + count) out[label - first] += GetLane(peak);
        }
        if (!is_direct_) pending_ += count;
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

  F* make_room(int64_t count) {
    if (pending_ + count > block_elements) flush();
    return out_ + pending_;
  }

  void flush() {
    // A last, short run is read as a whole step.
    std::fill_n(out_ + pending_, step_elements, F{0});
    deliver_run(source_of(out_), task_.out.all, written_, pending_, stream_);
    written_ += pending_;
    pending_ = 0;
  }

  BlockReader<T, block_elements> x_;
  BlockReader<Y, block_elements> y_;
  alignas(64) F out_[block_elements + step_elements];
  const RowTask& task_;
  const F scale_;
  const bool stream_ =
      writes(family) && task_.out.all.data != task_.x.all.data && worth_streaming(task_.out.all);
  const bool is_direct_ = !stream_ && is_flat(task_.out.all) &&
                          task_.out.all.dtype == dtype_of<F>() &&
                          is_aligned(task_.out.all, sizeof(F));
  RowState<F>* const blocks_;
  const int64_t per_row_ = ceil_div(task_.length, block_elements);
  // Whether the exponentials wait among the results, so that each is worked out once.
  const bool keeps_terms_ = per_row_ == 1 && !task_.options.logarithm;
  int64_t written_ = 0;
  int64_t pending_ = 0;
};

template <RowFamily family, class T>
void run_as(Call& call, const RowTask& task) {
  using Work = Rows<family, T>;
  if (keeps_threads_busy(task.count) || task.length < elements_per_task) {
    return parallel_for(
        call, task.count, grain_for(cost_of(task) * (task.length + step_elements)),
        [&](int64_t begin, int64_t end) { Work(task).run(begin, end); }, 1);
  }
  const int64_t count = task.count * ceil_div(task.length, block_elements);
  const int64_t grain = grain_for(cost_of(task) * block_elements);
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
    if constexpr (family == RowFamily::weigh) {
      with_wide_type(task.precision, run);
    } else {
      const DType dtype = task.x.all.dtype;
      const bool is_mixed = family == RowFamily::project && task.y.all.dtype != dtype;
      with_float_type(is_mixed || task.precision == DType::float64 ? task.precision : dtype, run);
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
