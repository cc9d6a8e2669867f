// A team of 1 to 256 threads streams through a row to reduce it, and then puts its numbers, or
// reads it again to write it. Blocks share long rows. The parts' states go through scratch to
// further launches, unless only numbers are wanted and there are so few parts that a launch costs
// more than a cluster does. Both merge in the same order.
#include "gpu/rows/access.h"
#include "gpu/rows/state.h"
#include "gpu/rows/sweep.h"

namespace onepass::gpu {
namespace {

template <RowFamily family, class Step>
struct RowKernel : KernelOf<typename Step::F> {
  using F = typename Step::F;
  static constexpr int pack = Step::pack;
  static constexpr int packs = Step::packs;
  static constexpr int resident_blocks =
      sizeof(F) == 8 || (reduces(family) && writes(family) &&
                         !(Step::is_strided && family == RowFamily::normalize))
          ? 3
          : 4;

  struct Shared {
    typename RowMerger<family, F>::Shared merger;
    RowState<F> turned[Step::is_strided ? block_threads : 1];
  };

  int64_t count;
  int64_t length;
  RowMerger<family, F> merger;
  RowLayouts layouts;
  NumberLayout labels;
  NumberLayout numbers;
  NumberLayout given;
  Sweep sweep = {};
  // Blocks are numbered by parts first, or if strided, by the groups of rows, which may share
  // lines.
  Divisor fastest = {};
  // Arrays (rows, parts) of states: to be merged in place of reading the rows, and to be left in
  // place of finishing them.
  const RowState<F>* earlier = nullptr;
  int64_t earlier_parts = 0;
  RowState<F>* later = nullptr;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    [[maybe_unused]] const bool in_cluster =
        !writes(family) && !Step::is_strided && sweep.parts > 1 && later == nullptr;
    if constexpr (Block::has_clusters) {
      if (in_cluster) block.cluster_started();
    }
    int64_t group = block.index(), part = 0;
    if (sweep.parts > 1 && Step::is_strided) part = fastest.divide(block.index(), group);
    if (sweep.parts > 1 && !Step::is_strided) group = fastest.divide(block.index(), part);
    const int row_bits = block_bits - sweep.team.bits;
    const bool across = Step::is_strided && sweep.across;
    const int lane = across ? block.thread() >> row_bits : sweep.team.lane(block);
    const int slot =
        across ? block.thread() & ((1 << row_bits) - 1) : block.thread() >> sweep.team.bits;
    const int64_t index = (group << row_bits) + slot;
    const bool live = index < count;
    const int64_t at = least(index, count - 1);
    const RowStarts row{layouts.x.row(at),
                        family == RowFamily::normalize ? nullptr : layouts.y.row(at),
                        writes(family) ? layouts.out.row(at) : nullptr};
    int64_t label = -1;
    bool ignored = false;
    if constexpr (has_labels(family)) {
      label = labels.dtype == DType::int64 ? load<int64_t>(labels.row(at))
                                           : load<int32_t>(labels.row(at));
      ignored = label == merger.options.ignore_index;
    }
    const int64_t begin = part * sweep.part_length;
    const int64_t end = live ? least(begin + sweep.part_length, length) : begin;

    RowState<F> state = empty_row<F>();
    if constexpr (reduces(family)) {
      if (earlier_parts > 0) {
        const RowState<F>* const parts = earlier + at * earlier_parts;
        if (earlier_parts == 1 || lane < earlier_parts)
          state = parts[earlier_parts == 1 ? 0 : lane];
        ONEPASS_ROLLED
        for (int64_t i = lane + sweep.team.size(); i < earlier_parts; i += sweep.team.size())
          merger.absorb(state, parts[i]);
      } else if (!ignored) {
        reduce(row, begin + lane * pack, end, state);
      }
      if (earlier_parts != 1) state = merge(block, shared, across, slot, lane, state);
      if constexpr (Block::has_clusters) {
        if (in_cluster) {
          state = merger.merge_cluster(block, static_cast<int>(part), static_cast<int>(sweep.parts),
                                       state, shared.merger);
        }
      }
      if (later != nullptr) {
        if (live && lane == 0) later[index * sweep.parts + part] = state;
        return;
      }
    }
    if constexpr (writes(family)) {
      write(row, at, label, ignored, begin, end, lane, state);
    } else if (live && part == 0 && lane == 0) {
      put(row, at, label, ignored, state);
    }
  }

  // A team that is spread `across` the block is brought side by side for this.
  template <class Block>
  ONEPASS_DEVICE RowState<F> merge(const Block& block, Shared& shared, bool across, int slot,
                                   int lane, RowState<F> state) const {
    const Team team = sweep.team;
    const bool turns = across && team.bits > 0;
    if (turns) {
      shared.turned[(slot << team.bits) + lane] = state;
      block.barrier();
      state = shared.turned[block.thread()];
    }
    state = merger.merge(block, state, team.size(), shared.merger);
    if (!turns) return state;
    shared.turned[block.thread()] = state;
    block.barrier();
    return shared.turned[slot << team.bits];
  }

  ONEPASS_DEVICE void reduce(const RowStarts& row, int64_t first, int64_t end,
                             RowState<F>& state) const {
    const int stride = sweep.team.size() * pack;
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
    for (int k = lane; pack > 1 && k < lead + rest; k += sweep.team.size()) {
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

    const int stride = sweep.team.size() * pack;
    for (int64_t first = begin + lead + lane * pack; first < end; first += packs * stride) {
      const int left = static_cast<int>(least<int64_t>(end - first, packs * stride));
      const auto fill = [&](const auto& value_at) {
        Step::write(layouts, row, first, stride, left, [&](int p, F(&values)[pack]) {
          ONEPASS_UNROLL
          for (int i = 0; i < pack; ++i) values[i] = value_at(p, i);
          const auto place = static_cast<uint64_t>(label - first - p * stride);
          if (family == RowFamily::token_backward && place < pack && !ignored) {
            ONEPASS_UNROLL
            for (int i = 0; i < pack; ++i) values[i] += static_cast<int>(place) == i ? peak : 0;
          }
        });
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
  using State = RowState<typename Step::F>;
  const Abilities& device = abilities_of(call.name, call.device);
  RowKernel<family, Step> kernel{{},
                                 task.count,
                                 task.length,
                                 {task.options, static_cast<typename Step::F>(task.scale)},
                                 {{call, task.x}, {call, task.y}, {call, task.out}},
                                 {call, {task.labels}},
                                 {call, task.numbers},
                                 {call, task.given}};
  // A launch that `leaves_states` hands them to the next.
  const auto run = [&](const Sweep& sweep, bool leaves_states, int64_t cluster = 1) {
    kernel.sweep = sweep;
    kernel.fastest = Divisor(Step::is_strided ? sweep.team.blocks_for(task.count) : sweep.parts);
    kernel.later = leaves_states ? call.take<State>(task.count * sweep.parts) : nullptr;
    launch(call, sweep.blocks_for(task.count), kernel, {.cluster = static_cast<int>(cluster)});
    kernel.earlier = kernel.later;
    kernel.earlier_parts = sweep.parts;
  };
  const Sweep first = sweep_to_reduce(task, Step::pack, Step::packs, device);
  const Sweep last = writes(family) ? sweep_to_write(task, first, device) : first;
  if (!reduces(family) || (first.parts == 1 && last.parts == 1)) return run(last, false);
  if (!writes(family) && !Step::is_strided && first.blocks_for(task.count) <= device.processors &&
      first.parts <= std::min(device.max_cluster, max_cluster_parts)) {
    return run(first, false, first.parts);
  }
  run(first, true);
  // The writers merge a few parts themselves.
  if (!writes(family) || first.parts > last.team.size())
    run({Team::for_work(first.parts, 1)}, writes(family));
  if (writes(family)) run(last, false);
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
