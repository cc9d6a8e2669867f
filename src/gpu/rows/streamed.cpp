// A team of 1 to 256 threads streams through a row to reduce it, and then puts its numbers, or
// reads it again to write it. Up to 256 blocks share a long row. The parts' states go through
// scratch to a second launch, unless only numbers are wanted and there are so few parts that a
// launch costs more than a cluster does. Both merge in the same order.
#include "gpu/rows/access.h"
#include "gpu/rows/state.h"

namespace onepass::gpu {
namespace {

// Long enough to pay for a block's start and merge, short enough for a few rows to fill the device.
constexpr int64_t part_bytes_for(RowFamily family) { return (writes(family) ? 56 : 112) << 10; }
// No thread adds up more than this many elements if its team can grow.
constexpr int64_t most_elements_per_thread = 1024;

template <RowFamily family, class Step>
struct RowKernel : KernelOf<typename Step::F> {
  using F = typename Step::F;
  static constexpr int pack = Step::pack;
  static constexpr int packs = Step::packs;
  static constexpr int resident_blocks =
      sizeof(F) == 8 || (reduces(family) && writes(family)) ? 3 : 4;

  using Shared = typename RowMerger<family, F>::Shared;

  Team team;
  Divisor parts;
  int64_t count;
  int64_t length;
  int64_t part_length;
  RowMerger<family, F> merger;
  RowLayouts layouts;
  NumberLayout labels;
  NumberLayout numbers;
  NumberLayout given;
  RowState<F>* partials = nullptr;  // (rows, parts), if they go through scratch.
  bool merging = false;             // Whether this is the launch that reads them.

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    [[maybe_unused]] const bool in_cluster =
        !writes(family) && parts.value > 1 && partials == nullptr;
    if constexpr (Block::has_clusters) {
      if (in_cluster) block.cluster_started();
    }
    int64_t part = 0;
    const int64_t index = parts.value > 1 && (writes(family) || !merging)
                              ? parts.divide(team.index(block), part)
                              : team.index(block);
    const bool live = index < count;
    const int64_t at = least(index, count - 1);
    const RowStarts row{layouts.x.row(at), layouts.y.row(at),
                        writes(family) ? layouts.out.row(at) : nullptr};
    int64_t label = -1;
    bool ignored = false;
    if constexpr (family == RowFamily::token || family == RowFamily::token_backward) {
      label = labels.dtype == DType::int64 ? load<int64_t>(labels.row(at))
                                           : load<int32_t>(labels.row(at));
      ignored = label == merger.options.ignore_index;
    }
    const int64_t begin = part * part_length;
    const int64_t end = live ? least(begin + part_length, length) : begin;

    RowState<F> state = empty_row<F>();
    if constexpr (reduces(family)) {
      if (merging) {
        if (team.lane(block) < parts.value) state = partials[at * parts.value + team.lane(block)];
      } else if (!ignored) {
        reduce(row, begin + team.lane(block) * pack, end, state);
      }
      state = merger.merge(block, state, team.size(), shared);
      if constexpr (Block::has_clusters) {
        if (in_cluster) {
          state = merger.merge_cluster(block, static_cast<int>(part), static_cast<int>(parts.value),
                                       state, shared);
        }
      }
      if (partials != nullptr && !merging) {
        if (block.thread() == 0) partials[block.index()] = state;
        return;
      }
    }
    if constexpr (writes(family)) {
      write(row, at, label, ignored, begin, end, team.lane(block), state);
    } else if (live && part == 0 && team.lane(block) == 0) {
      put(row, at, label, ignored, state);
    }
  }

  ONEPASS_DEVICE void reduce(const RowStarts& row, int64_t first, int64_t end,
                             RowState<F>& state) const {
    const int stride = team.size() * pack;
    for (; first < end; first += packs * stride) {
      const int left = static_cast<int>(least<int64_t>(end - first, packs * stride));
      const auto present = [&](int p) { return left - p * stride; };
      const Step step(layouts, row, first, stride, present);
      // Calls visit(x, y) for each element, with y = 0 for padding if `masked`.
      const auto for_each = [&](bool masked, const auto& visit) {
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) {
          if (present(p) <= 0) continue;
          ONEPASS_UNROLL
          for (int i = 0; i < pack; ++i)
            visit(step.x(p, i), !masked || i < present(p) ? step.y(p, i) : 0);
        }
      };
      if constexpr (has_shift(family)) {
        F maximum = state.shift;
        if constexpr (family == RowFamily::weigh) {
          for_each(false, [&](F x, F y) { maximum = Max(maximum, visible<family>(x, y)); });
        } else {
          ONEPASS_UNROLL
          for (int p = 0; p < packs; ++p) {
            if (present(p) > 0) maximum = Max(maximum, step.maximum(p));
          }
        }
        move_shift<family>(merger.scale, state.shift, shift_for(maximum), state.sum, state.moment);
        state.shift = shift_for(maximum);
      }
      with_detail<family>(merger.options, [&](auto detail) {
        F sum = 0, moment = 0, total = 0;
        for_each(family == RowFamily::project || detail == 2, [&](F x, F y) {
          add_to_row<family, decltype(detail)::value>(
              merger.options, merger.scale, x, y, state.shift, sum, moment, total, state.weight);
        });
        state.sum += sum;
        if (detail >= 1) state.moment += moment;
        if (detail >= 2) state.total += total;
      });
    }
  }

  ONEPASS_DEVICE void put(const RowStarts& row, int64_t index, int64_t label, bool ignored,
                          const RowState<F>& state) const {
    const bool valid = family == RowFamily::weigh || (label >= 0 && label < length);
    std::byte* const first = numbers.row(index);
    const auto put_number = [&](int plane, F value) {
      store_number<F>(first + plane * numbers.plane_stride, numbers.dtype,
                      ignored ? 0
                      : valid ? value
                              : not_a_number<F>);
    };
    if constexpr (family == RowFamily::weigh) {
      put_weighted(merger.options, state.shift, state.sum, put_number);
    } else {
      const F chosen =
          valid ? load_number<F>(row.x + layouts.x.along.offset(label), layouts.x.dtype) : 0;
      put_token(merger.options, merger.scale, chosen, state.shift, state.sum, state.moment,
                state.total, state.weight, put_number);
    }
  }

  // Packs are counted from where the result is aligned. The few elements around them go one by one.
  ONEPASS_DEVICE void write(const RowStarts& row, int64_t index, int64_t label, bool ignored,
                            int64_t begin, int64_t end, int lane, RowState<F> state) const {
    F offset, a, b, c, peak;
    prepare_row<family>(merger.options, merger.scale, state.sum, numbers.reader<F>(index),
                        given.reader<F>(index), state.shift, offset, a, b, c, peak);
    if (begin >= end) return;
    const auto value_of = [&](bool logarithm, F x, F y) {
      return write_to_row<family>(logarithm, merger.scale, x, y, state.shift, offset, a, b, c);
    };
    const int lead = static_cast<int>(least<int64_t>(Step::lead(layouts, row), end - begin));
    const int rest = static_cast<int>((end - begin - lead) % pack);
    end -= rest;
    ONEPASS_ROLLED
    for (int k = lane; pack > 1 && k < lead + rest; k += team.size()) {
      const int64_t i = k < lead ? begin + k : end + (k - lead);
      const auto read = [&](const std::byte* data) {
        return load_number<F>(data + i * layouts.x.along.column_stride(), layouts.x.dtype);
      };
      const F value = value_of(merger.options.logarithm, read(row.x),
                               family == RowFamily::project ? read(row.y) : 1);
      store_number<F>(row.out + i * layouts.out.along.column_stride(), layouts.out.dtype,
                      ignored      ? 0
                      : i == label ? value + peak
                                   : value);
    }

    const int stride = team.size() * pack;
    for (int64_t first = begin + lead + lane * pack; first < end; first += packs * stride) {
      const int left = static_cast<int>(least<int64_t>(end - first, packs * stride));
      const auto fill = [&](const auto& value_at) {
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) {
          if (p * stride >= left) continue;
          F values[pack];
          ONEPASS_UNROLL
          for (int i = 0; i < pack; ++i) values[i] = value_at(p, i);
          const auto place = static_cast<uint64_t>(label - first - p * stride);
          if (family == RowFamily::token_backward && place < pack && !ignored) {
            ONEPASS_UNROLL
            for (int i = 0; i < pack; ++i) values[i] += static_cast<int>(place) == i ? peak : 0;
          }
          Step::write(layouts, row, first + p * stride, values);
        }
      };
      if (ignored) {
        fill([](int, int) { return F{0}; });
        continue;
      }
      const Step step(layouts, row, first, stride,
                      [&](int p) { return p * stride < left ? pack : 0; });
      const auto fill_as = [&](bool logarithm) {
        fill([&](int p, int i) { return value_of(logarithm, step.x(p, i), step.y(p, i)); });
      };
      family != RowFamily::token_backward&& merger.options.logarithm ? fill_as(true)
                                                                     : fill_as(false);
    }
  }
};

template <RowFamily family, class Step>
void launch_rows(Call& call, const RowTask& task) {
  const int64_t bytes =
      task.length * size_of(task.x.all.dtype) * (family == RowFamily::project ? 2 : 1);
  const bool across = runs_across(task);
  const int64_t most_parts = across ? 1 : reduces(family) ? block_threads : largest<int64_t>;
  const int64_t wanted_parts =
      std::clamp<int64_t>(ceil_div(bytes, part_bytes_for(family)), 1, most_parts);
  const int64_t part_length = round_up(ceil_div(std::max<int64_t>(task.length, 1), wanted_parts),
                                       wanted_parts > 1 ? 32 * Step::pack : Step::pack);
  const int64_t parts = ceil_div(std::max<int64_t>(task.length, 1), part_length);
  const int64_t packs = part_length / Step::pack;
  const Team team = parts > 1 ? Team{block_bits}
                    : across  ? Team::for_work(packs, most_elements_per_thread)
                              : Team::for_row(packs, Step::packs, 2 * Step::packs);
  RowKernel<family, Step> kernel{{},
                                 team,
                                 Divisor(parts),
                                 task.count,
                                 task.length,
                                 part_length,
                                 {task.options, static_cast<typename Step::F>(task.scale)},
                                 {{call, task.x}, {call, task.y}, {call, task.out}},
                                 {call, {task.labels}},
                                 {call, task.numbers},
                                 {call, task.given}};
  const int64_t blocks = team.blocks_for(task.count * parts);
  if (parts == 1 || !reduces(family)) return launch(call, blocks, kernel);
  const Abilities& device = abilities_of(call.name, call.device);
  if (!writes(family) && blocks <= device.processors &&
      parts <= std::min(device.max_cluster, max_cluster_parts)) {
    return launch(call, blocks, kernel, {.cluster = static_cast<int>(parts)});
  }
  kernel.partials = call.take<RowState<typename Step::F>>(blocks);
  launch(call, blocks, kernel);
  kernel.merging = true;
  if (!writes(family)) kernel.team = Team::for_work(parts, 1);
  launch(call, writes(family) ? blocks : kernel.team.blocks_for(task.count), kernel);
}

}  // namespace

void run_streamed(Call& call, const RowTask& task) {
  with_row_family(task.family, [&](auto tag) {
    constexpr RowFamily family = decltype(tag)::value;
    constexpr bool has_y = family == RowFamily::project;
    const auto adjacent = [](const RowArray& array) {
      return array.all.data == nullptr || is_flat(array.along);
    };
    if constexpr (family != RowFamily::weigh) {
      const bool suits_y =
          has_y ? task.y.all.dtype == task.x.all.dtype : task.y.all.data == nullptr;
      const bool suits_out =
          task.out.all.dtype == task.x.all.dtype || task.out.all.dtype == DType::float32;
      if (task.precision == DType::float32 && suits_y && suits_out && adjacent(task.x) &&
          adjacent(task.y) && adjacent(task.out)) {
        return with_float_type(task.x.all.dtype, [&](auto stored) {
          if constexpr (sizeof(stored) < 8)
            launch_rows<family, AdjacentStep<decltype(stored), has_y>>(call, task);
        });
      }
    }
    with_wide_type(task.precision, [&](auto number) {
      launch_rows<family, StridedStep<decltype(number)>>(call, task);
    });
  });
}

}  // namespace onepass::gpu
