// Each lane has a row of its own. The input is an array (outer, length, width), and a band of its
// rows is held as a line for each step along them. Small slabs (length, width), and so short rows,
// are transposed to give those lines; a wide slab has them in memory. Rows too long to be held are
// read in chunks, whose states are merged pairwise, and are read again to be written.
#include "core/plan.h"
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
  static constexpr bool has_labels =
      family == RowFamily::token || family == RowFamily::token_backward;

  struct alignas(64) States {
    Line shift, sum, moment, total, weight;
  };

 public:
  BandRows(const Bands& bands, int64_t index)
      : bands_(bands), task_(bands.task), band_(bands, index) {}

  void run() {
    for (int64_t row = 0; has_labels && row < band_.rows; ++row)
      labels_[row] = read_index(task_.labels, band_.first_row + row);
    if constexpr (has_labels) std::fill_n(chosen_, band_.lanes_used, F{0});
    States states;
    if constexpr (reduces(family)) reduce(0, task_.length, states);
    if constexpr (writes(family)) {
      write(states);
    } else {
      put(states);
    }
  }

 private:
  void read(int64_t step, int64_t steps) {
    band_.read(bands_.x, step, steps, x_);
    if (has_y_) band_.read(bands_.y, step, steps, y_);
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
        visit(band_.lane_of(row), (label - step) * band_.pitch + band_.lane_of(row));
    }
  }
  [[nodiscard]] bool is_ignored(int64_t row) const {
    return labels_[row] == task_.options.ignore_index;
  }

  void reduce(int64_t step, int64_t steps, States& states) {
    if (steps <= band_.most_steps()) return reduce_chunk(step, steps, states);
    const Tag<F> d;
    const int64_t half = round_up(steps / 2, band_.most_steps());
    reduce(step, half, states);
    States other;
    reduce(step + half, steps - half, other);
    for (int64_t lane = 0; lane < band_.lanes_used; lane += lanes<F>()) {
      const auto at = [&](const Line& line) HWY_ATTR { return Load(d, line + lane); };
      const V shift = Max(at(states.shift), at(other.shift)), scale = Set(d, scale_);
      V sum = at(states.sum), moment = at(states.moment);
      V other_sum = at(other.sum), other_moment = at(other.moment);
      move_shift<family>(scale, at(states.shift), shift, sum, moment);
      move_shift<family>(scale, at(other.shift), shift, other_sum, other_moment);
      keep(states, lane, shift, Add(sum, other_sum), Add(moment, other_moment),
           Add(at(states.total), at(other.total)), Add(at(states.weight), at(other.weight)));
    }
  }

  HWY_INLINE static void keep(States& states, int64_t lane, V shift, V sum, V moment, V total,
                              V weight) {
    const Tag<F> d;
    Store(shift, d, states.shift + lane);
    Store(sum, d, states.sum + lane);
    Store(moment, d, states.moment + lane);
    Store(total, d, states.total + lane);
    Store(weight, d, states.weight + lane);
  }

  HWY_NOINLINE void reduce_chunk(int64_t step, int64_t steps, States& states) {
    const Tag<F> d;
    read(step, steps);
    if constexpr (family == RowFamily::token)
      for_each_label(step, steps, [&](int64_t lane, int64_t place) { chosen_[lane] = x_[place]; });
    const RowOptions options = task_.options;
    const int64_t pitch = band_.pitch, end = steps * pitch;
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
        for (int64_t i = lane; i < end; i += pitch) {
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
    for (int64_t lane = 0; lane < band_.lanes_used; lane += lanes<F>()) {
      const auto at = [&](const Line& line) HWY_ATTR { return Load(d, line + lane); };
      const auto put_number = [&](int plane, V value)
                                  HWY_ATTR { Store(value, d, numbers_[plane] + lane); };
      if constexpr (family == RowFamily::weigh) {
        put_weighted(options, at(states.shift), at(states.sum), put_number);
      } else {
        put_token(options, Set(d, scale_), at(chosen_), at(states.shift), at(states.sum),
                  at(states.moment), at(states.total), at(states.weight), put_number);
      }
    }
    for (int plane = 0; plane < options.planes; ++plane) {
      for (int64_t row = 0; has_labels && row < band_.rows; ++row) {
        if (is_ignored(row)) numbers_[plane][band_.lane_of(row)] = 0;
      }
      band_.write_plane(numbers_[plane], task_.numbers, plane);
    }
  }

  HWY_NOINLINE void write(const States& states) {
    const RowOptions options = task_.options;
    for (int plane = 0; plane < options.planes; ++plane)
      band_.read_plane(task_.numbers, plane, numbers_[plane]);
    for (int plane = 0; plane < options.given_planes; ++plane)
      band_.read_plane(task_.given, plane, given_[plane]);
    const bool stream = bands_.out.data != bands_.x.data && worth_streaming(bands_.out);
    const Tag<F> d;
    const V scale = Set(d, scale_);
    const int64_t pitch = band_.pitch;
    for (int64_t step = 0; step < task_.length; step += band_.most_steps()) {
      const int64_t steps = std::min(band_.most_steps(), task_.length - step);
      if (!reduces(family) || steps < task_.length) read(step, steps);
      for (int64_t lane = 0; lane < band_.lanes_used; lane += lanes<F>()) {
        const auto at = [&](const Line& line) HWY_ATTR { return Load(d, line + lane); };
        V shift = reduces(family) ? at(states.shift) : Zero(d), offset, a, b, c, peak;
        prepare_row<family>(
            options, scale, reduces(family) ? at(states.sum) : Zero(d),
            [&](int plane) HWY_ATTR { return at(numbers_[plane]); },
            [&](int plane) HWY_ATTR { return at(given_[plane]); }, shift, offset, a, b, c, peak);
        if constexpr (has_labels) Store(peak, d, chosen_ + lane);
        for (int64_t i = lane; i < steps * pitch; i += pitch) {
          Store(write_to_row<family>(options.logarithm, scale, Load(d, x_ + i), y_at(i), shift,
                                     offset, a, b, c),
                d, x_ + i);
        }
      }
      if constexpr (has_labels) {
        for_each_label(step, steps,
                       [&](int64_t lane, int64_t place) { x_[place] += chosen_[lane]; });
        for (int64_t row = 0; row < band_.rows; ++row) {
          for (int64_t i = 0; is_ignored(row) && i < steps; ++i)
            x_[i * pitch + band_.lane_of(row)] = 0;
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
  const F scale_ = static_cast<F>(task_.scale);
  const bool has_y_ = family != RowFamily::normalize && bands_.y.data != nullptr;
};

}  // namespace

void run_bands(Call& call, const Bands& bands) {
  const int64_t elements = bands.size * bands.task.length * (bands.turned ? bands.width : 1);
  with_row_family(bands.task.family, [&](auto tag) {
    with_wide_type(bands.task.precision, [&]<class F>(F) {
      parallel_for(call, bands.count(), grain_for(elements), [&](int64_t begin, int64_t end) {
        for (int64_t band = begin; band < end; ++band)
          BandRows<decltype(tag)::value, F>(bands, band).run();
      });
    });
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

bool run_across(Call& call, const RowTask& task) {
  // Longer rows earn back the cost of reducing across the lanes of a vector.
  constexpr int64_t short_row = 128;
  // Narrower slabs would leave most lanes idle.
  constexpr int64_t least_width = 8;
  const int64_t width = slab_width(task), slab = task.length * width;
  const bool turned = width == 1
                          ? slab <= short_row
                          : slab * line_unit <= turned_elements && width * line_unit <= widest_band;
  if (slab == 0 || (!turned && width < least_width)) return false;
  const int64_t fitting = std::min(turned_elements / slab, widest_band / width);
  ONEPASS_DISPATCH(run_bands)
  (call,
   Bands{task, width, as_slabs(task.x, width), as_slabs(task.y, width), as_slabs(task.out, width),
         turned, turned ? fitting - fitting % line_unit : widest_band});
  return true;
}

}  // namespace onepass::cpu
#endif
