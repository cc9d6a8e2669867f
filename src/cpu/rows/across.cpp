// Each lane has a row of its own. The input is an array (outer, length, width), and a band of its
// rows is held as a line for each step along them. Small slabs (length, width), and so short rows,
// are transposed to give those lines; a wide slab has them in memory, and a narrow one fills a
// line with several steps. Rows too long to be held are read in chunks, whose states are merged
// pairwise, and are read again to be written. Threads share the parts of a few long bands, and
// merge them in the same order.
#include "core/threads.h"
#include "cpu/rows/bands.h"
#include "cpu/rows/methods.h"
#include "cpu/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rows/across.cpp"
#include <hwy/foreach_target.h>

#include "cpu/rows/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

template <RowFamily family, class F>
class BandRows {
  using V = Vector<F>;
  using Line = F[widest_band];

 public:
  // Lines of shifts and sums, and for tokens of moments, totals and weights.
  struct alignas(64) States {
    Line lines[family == RowFamily::token ? 5 : 2];
  };

  // `parts` may have room for the states of each part of each band.
  BandRows(const Bands& bands, int64_t index, States* parts = nullptr)
      : bands_(bands),
        task_(bands.task),
        band_(bands, index),
        parts_(parts != nullptr ? parts + index * bands.parts() : nullptr) {
    for (int64_t row = 0; has_labels(family) && row < band_.rows; ++row)
      labels_[row] = read_index(task_.labels, band_.first_row + row);
  }

  void run() {
    States states;
    reduce_whole(states);
    if constexpr (writes(family)) write(states, 0, task_.length);
  }

  // The three steps for shared bands. The second leaves the rows' states in place of the first
  // part's.
  void reduce_part(int64_t part) {
    reduce_chunks(part * bands_.part, end_of(part) - part * bands_.part, parts_[part]);
  }
  void merge_parts() { reduce_whole(parts_[0]); }
  void write_part(int64_t part) { write(parts_[0], part * bands_.part, end_of(part)); }

 private:
  [[nodiscard]] int64_t end_of(int64_t part) const {
    return std::min((part + 1) * bands_.part, task_.length);
  }

  void read(int64_t step, int64_t steps) {
    band_.read(task_.x, bands_.x, step, steps, x_, -infinity<F>);
    if (has_y_) band_.read(task_.y, bands_.y, step, steps, y_, 0);
  }

  [[nodiscard]] HWY_INLINE V y_at(int64_t i) const {
    return family != RowFamily::normalize && has_y_ ? Load(Tag<F>(), y_ + i) : Set(Tag<F>(), 1);
  }

  // Calls visit(row, its label's place in the lines) where that is among these steps.
  template <class Visit>
  void for_each_label(int64_t step, int64_t steps, const Visit& visit) const {
    for (int64_t row = 0; row < band_.rows; ++row) {
      const int64_t label = labels_[row];
      if (label >= step && label < step + steps && !is_ignored(row))
        visit(band_.lane_of(row), (label - step) * band_.step_pitch() + band_.lane_of(row));
    }
  }
  [[nodiscard]] bool is_ignored(int64_t row) const {
    return labels_[row] == task_.options.ignore_index;
  }

  void reduce_whole(States& states) {
    if constexpr (!reduces(family)) return;
    reduce_pairwise(0, task_.length, bands_.part, states,
                    [&](int64_t step, int64_t steps, States& own) {
                      if (parts_ == nullptr) return reduce_chunks(step, steps, own);
                      if (&own != parts_) own = parts_[step / bands_.part];
                    });
    for (int64_t half = bands_.fold / 2 * band_.rows; half >= band_.rows; half /= 2)
      merge(states, states, half, half);
    for (Line& line : states.lines) band_.repeat(line);
    if constexpr (!writes(family)) put(states);
  }

  void reduce_chunks(int64_t step, int64_t steps, States& states) {
    reduce_pairwise(
        step, steps, bands_.chunk, states,
        [&](int64_t first, int64_t count, States& own) { reduce_chunk(first, count, own); });
  }

  // leaf(step, steps, states) takes up to `unit` steps.
  template <class Leaf>
  void reduce_pairwise(int64_t step, int64_t steps, int64_t unit, States& states,
                       const Leaf& leaf) {
    if (steps <= unit) return leaf(step, steps, states);
    const int64_t half = round_up(steps / 2, unit);
    States other;
    reduce_pairwise(step, half, unit, states, leaf);
    reduce_pairwise(step + half, steps - half, unit, other, leaf);
    merge(states, other, 0, band_.lanes_used);
  }

  // Adds `count` lanes of `other`, from `first` on, to the first ones of `states`.
  HWY_NOINLINE void merge(States& states, const States& other, int64_t first, int64_t count) const {
    const V scale = Set(Tag<F>(), scale_);
    for (int64_t lane = 0; lane < count; lane += lanes<F>()) {
      const auto own = [&](int line) HWY_ATTR { return state_at(states, line, lane); };
      const auto added = [&](int line) HWY_ATTR { return state_at(other, line, first + lane); };
      const V shift = Max(own(0), added(0));
      V sum = own(1), moment = own(2), other_sum = added(1), other_moment = added(2);
      move_shift<family>(scale, own(0), shift, sum, moment);
      move_shift<family>(scale, added(0), shift, other_sum, other_moment);
      keep(states, lane, shift, Add(sum, other_sum), Add(moment, other_moment),
           Add(own(3), added(3)), Add(own(4), added(4)));
    }
  }

  HWY_INLINE static V state_at(const States& states, int line, int64_t lane) {
    return line < std::ssize(states.lines) ? LoadU(Tag<F>(), states.lines[line] + lane)
                                           : Zero(Tag<F>());
  }

  template <class... Vectors>
  HWY_INLINE static void keep(States& states, int64_t lane, Vectors... values) {
    int line = 0;
    ((line < std::ssize(states.lines) ? Store(values, Tag<F>(), states.lines[line++] + lane)
                                      : void()),
     ...);
  }

  HWY_NOINLINE void reduce_chunk(int64_t step, int64_t steps, States& states) {
    const Tag<F> d;
    read(step, steps);
    const RowOptions options = task_.options;
    const bool keeps_terms = family == RowFamily::normalize && keeps_terms_;
    const int64_t pitch = band_.pitch, end = band_.end_of(steps);
    with_detail<family>(options, [&](auto detail) HWY_ATTR {
      for (int64_t lane = 0; lane < band_.lanes_used; lane += lanes<F>()) {
        const auto height = [&](int64_t i)
                                HWY_ATTR { return visible<family>(Load(d, x_ + i), y_at(i)); };
        V shift = height(end - pitch + lane), odd = shift;
        for (int64_t i = lane; has_shift(family) && i + pitch < end; i += 2 * pitch) {
          shift = Max(shift, height(i));
          odd = Max(odd, height(i + pitch));
        }
        shift = shift_for(Max(shift, odd));
        V sum = Zero(d), moment = sum, total = sum, weight = sum;
        for (int64_t i = lane; keeps_terms && i < end; i += pitch) {
          const V own = term(Load(d, x_ + i), shift);
          Store(own, d, x_ + i);
          sum = Add(sum, own);
        }
        for (int64_t i = lane; !keeps_terms && i < end; i += pitch) {
          add_to_row<family, decltype(detail)::value>(options, Set(d, scale_), Load(d, x_ + i),
                                                      y_at(i), shift, sum, moment, total, weight);
        }
        keep(states, lane, shift, sum, moment, total, weight);
      }
    });
  }

  void put(const States& states) {
    const Tag<F> d;
    const RowOptions& options = task_.options;
    if constexpr (has_labels(family)) {
      std::fill_n(chosen_, band_.lanes_used, F{0});
      if (is_held_)
        for_each_label(0, task_.length,
                       [&](int64_t lane, int64_t place) { chosen_[lane] = x_[place]; });
      for (int64_t row = 0; !is_held_ && row < band_.rows; ++row) {
        if (is_ignored(row)) continue;
        const View& x = task_.x.all;
        chosen_[row] = static_cast<F>(read_number(
            address_of(x, (band_.first_row + row) * task_.length + labels_[row]), x.dtype));
      }
    }
    for (int64_t lane = 0; lane < band_.lanes_used; lane += lanes<F>()) {
      const auto at = [&](int line) HWY_ATTR { return state_at(states, line, lane); };
      const auto put_number = [&](int plane, V value)
                                  HWY_ATTR { Store(value, d, numbers_[plane] + lane); };
      if constexpr (family == RowFamily::weigh) {
        put_weighted(options, at(0), at(1), put_number);
      } else {
        put_token(options, Set(d, scale_), Load(d, chosen_ + lane), at(0), at(1), at(2), at(3),
                  at(4), put_number);
      }
    }
    for (int plane = 0; plane < options.planes; ++plane) {
      for (int64_t row = 0; has_labels(family) && row < band_.rows; ++row) {
        if (is_ignored(row)) numbers_[plane][band_.lane_of(row)] = 0;
      }
      band_.write_plane(numbers_[plane], task_.numbers, plane);
    }
  }

  HWY_NOINLINE void write(const States& states, int64_t begin, int64_t end) {
    const RowOptions options = task_.options;
    for (int plane = 0; plane < options.planes; ++plane)
      band_.read_plane(task_.numbers, plane, numbers_[plane]);
    for (int plane = 0; plane < options.given_planes; ++plane)
      band_.read_plane(task_.given, plane, given_[plane]);
    const bool stream = bands_.out.data != bands_.x.data && worth_streaming(bands_.out);
    const Tag<F> d;
    const V scale = Set(d, scale_);
    const int64_t pitch = band_.pitch;
    for (int64_t step = begin; step < end; step += bands_.chunk) {
      const int64_t steps = std::min(bands_.chunk, end - step), stop = band_.end_of(steps);
      if (!reduces(family) || !is_held_) read(step, steps);
      for (int64_t lane = 0; lane < band_.lanes_used; lane += lanes<F>()) {
        const auto at = [&](const Line& line) HWY_ATTR { return Load(d, line + lane); };
        V shift = reduces(family) ? at(states.lines[0]) : Zero(d), offset, a, b, c, peak;
        prepare_row<family>(
            options, scale, reduces(family) ? at(states.lines[1]) : Zero(d),
            [&](int plane) HWY_ATTR { return at(numbers_[plane]); },
            [&](int plane) HWY_ATTR { return at(given_[plane]); }, shift, offset, a, b, c, peak);
        if constexpr (has_labels(family)) Store(peak, d, chosen_ + lane);
        if (family == RowFamily::normalize && keeps_terms_) {
          for (int64_t i = lane; i < stop; i += pitch) Store(Mul(Load(d, x_ + i), a), d, x_ + i);
          continue;
        }
        for (int64_t i = lane; i < stop; i += pitch) {
          Store(write_to_row<family>(options.logarithm, scale, Load(d, x_ + i), y_at(i), shift,
                                     offset, a, b, c),
                d, x_ + i);
        }
      }
      if constexpr (has_labels(family)) {
        for_each_label(step, steps,
                       [&](int64_t lane, int64_t place) { x_[place] += chosen_[lane]; });
        for (int64_t row = 0; row < band_.rows; ++row) {
          for (int64_t i = 0; is_ignored(row) && i < steps; ++i)
            x_[i * band_.step_pitch() + band_.lane_of(row)] = 0;
        }
      }
      band_.write(x_, step, steps, stream);
    }
  }

  alignas(64) F x_[BandLines<F>::room];
  alignas(64) F y_[family == RowFamily::normalize ? 1 : BandLines<F>::room];
  alignas(64) Line numbers_[token_statistic_count];
  alignas(64) Line given_[token_total + 1];
  alignas(64) Line chosen_;  // The label's logit, or its peak.
  int64_t labels_[widest_band];
  const Bands& bands_;
  const RowTask& task_;
  const BandLines<F> band_;
  States* const parts_;
  const bool is_held_ = task_.length <= bands_.chunk;
  // Whether the exponentials take the place of x, so that each is worked out once.
  const bool keeps_terms_ = is_held_ && bands_.fold == 1 && !task_.options.logarithm;
  const F scale_ = static_cast<F>(task_.scale);
  const bool has_y_ = family != RowFamily::normalize && bands_.y.data != nullptr;
};

template <RowFamily family, class F>
void run_as(Call& call, const Bands& bands) {
  using Work = BandRows<family, F>;
  const auto for_each = [&](int64_t count, int64_t grain, const auto& step) {
    parallel_for(
        call, count, grain,
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) step(i);
        },
        1);
  };
  const int64_t count = bands.count(), parts = bands.parts();
  if (parts == 1 || keeps_threads_busy(count)) {
    const int64_t elements = ceil_div(bands.task.count, count) * bands.task.length;
    return for_each(count, grain_for(cost_of(bands.task) * elements),
                    [&](int64_t band) { Work(bands, band).run(); });
  }
  auto* const states = call.take<typename Work::States>(count * parts);
  if constexpr (reduces(family)) {
    for_each(count * parts, 1,
             [&](int64_t i) { Work(bands, i / parts, states).reduce_part(i % parts); });
    for_each(count, grain_for(parts * widest_band),
             [&](int64_t band) { Work(bands, band, states).merge_parts(); });
  }
  if constexpr (writes(family))
    for_each(count * parts, 1,
             [&](int64_t i) { Work(bands, i / parts, states).write_part(i % parts); });
}

}  // namespace

void run_bands(Call& call, const Bands& bands) {
  with_row_family(bands.task.family, [&](auto tag) {
    with_wide_type(bands.task.precision,
                   [&]<class F>(F) { run_as<decltype(tag)::value, F>(call, bands); });
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

bool run_across(Call& call, const RowTask& task) {
  const std::optional<Bands> bands = cut_bands(task);
  if (bands) ONEPASS_DISPATCH(run_bands)(call, *bands);
  return bands.has_value();
}

}  // namespace onepass::cpu
#endif
