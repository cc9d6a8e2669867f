// Entries in any order, through a table with a slot for each segment and column. One pass raises
// each slot's top, the next adds whole numbers to it, and the last writes the results. Each part of
// the entries fills a table of its own, and where threads outnumber the tables, each takes a range
// of one table's slots. Integers give the same bits however the work is shared out.
#include "core/float_order.h"
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/segments/band.h"
#include "onepass/runtime.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/segments/table.cpp"
#include <hwy/foreach_target.h>

#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t block_elements = 1024;
using V = Vector<float>;

// Consecutive elements of the entries.
template <RowFamily family>
struct Block {
  alignas(64) float x[block_elements + step_elements];
  alignas(64) float y[block_elements + step_elements];
  alignas(64) uint32_t slots[block_elements + step_elements];
  alignas(64) uint32_t places[block_elements + step_elements];  // Of `slots`, unless all are kept.
  int64_t first = 0;
  int64_t count = 0;
  int64_t kept = 0;

  void read(const TableTask& task, int64_t entry, int64_t entries) {
    const int64_t width = task.width();
    first = entry * width;
    kept = count = entries * width;
    with_index_type(task.grouping.index.dtype, [&]<class I>(I) HWY_ATTR {
      find_slots<I>(task.grouping.index, entry, entries, width);
    });
    read_run(task.x.all, first, count, sink_of(x));
    if (family == RowFamily::project) read_run(task.y.all, first, count, sink_of(y));
    for (float* values : {x, y}) std::fill_n(values + count, step_elements, 0.0F);
  }

  template <class I>
  void find_slots(const View& index, int64_t entry, int64_t entries, int64_t width) {
    std::byte staged[block_elements * sizeof(I)];
    if (!is_flat(index)) gather(index, entry, entries, staged);
    const std::byte* const from = is_flat(index) ? index.data + entry * sizeof(I) : staged;
    const auto segment = [&](int64_t i) { return load_unaligned<I>(from + i * sizeof(I)); };
    for (int64_t i = 0; width == 1 && i < entries; ++i)
      slots[i] = static_cast<uint32_t>(segment(i));
    for (int64_t column = 0; width > 1 && column < width; ++column) {
      for (int64_t i = 0; i < entries; ++i)
        slots[i * width + column] = static_cast<uint32_t>(segment(i) * width + column);
    }
  }

  // Leaves in `slots` only those from `low` up to `high`.
  void keep(uint32_t low, uint32_t high) {
    const Tag<uint32_t> d;
    std::fill_n(slots + count, step_elements, high);
    int64_t found = 0;
    for (int64_t i = 0, end = count; i < end; i += lanes<uint32_t>()) {
      const auto all = Load(d, slots + i);
      const auto inside = Lt(Sub(all, Set(d, low)), Set(d, high - low));
      StoreU(Compress(all, inside), d, slots + found);
      StoreU(Compress(Iota(d, static_cast<uint32_t>(i)), inside), d, places + found);
      found += static_cast<int64_t>(CountTrue(d, inside));
    }
    kept = found;
  }

  [[nodiscard]] HWY_INLINE V x_at(int64_t i) const { return Load(Tag<float>(), x + i); }
  [[nodiscard]] HWY_INLINE V y_at(int64_t i) const {
    return family == RowFamily::project ? Load(Tag<float>(), y + i) : Set(Tag<float>(), 1);
  }
};

template <RowFamily family>
class Table {
 public:
  Table(Call& call, const TableTask& task) : call_(call), task_(task), slots_(task.slots()) {
    // More tables would cost more to clear and merge than their threads gain.
    const int64_t elements = task.count * task.width();
    const int64_t room = std::min(num_threads() * slots_, std::max(slots_, elements / 2));
    const ThreadPool* const pool = call.context.threads;
    const int most = std::min(num_threads(), pool != nullptr ? pool->size() : num_threads());
    const int64_t threads = std::clamp<int64_t>(elements / elements_per_task, 1, most);
    parts_ = std::clamp<int64_t>(room / std::max<int64_t>(slots_, 1), 1, threads);
    ranges_ = threads / parts_;
    tops_ = call.take<uint32_t>(room);
    sums_ = call.take<int64_t>(room);
  }

  void run() {
    gather(tops_, [&](const Block<family>& block, uint32_t* tops) { raise_tops(block, tops); });
    for_slots([&](int64_t first, int64_t count) { merge_tops(first, count); });
    gather(sums_, [&](const Block<family>& block, int64_t* sums) { add_units(block, sums); });
    for_slots([&](int64_t first, int64_t count) { merge_sums(first, count); });
    if (task_.totals) return;
    parallel_for(call_, task_.count, grain_for(task_.width()), [&](int64_t begin, int64_t end) {
      for_blocks(begin, end, [&](Block<family>& block) { write_results(block); });
    });
  }

 private:
  struct State {
    float shift, sum;
  };

  template <class Visit>
  void for_blocks(int64_t begin, int64_t end, const Visit& visit) const {
    Block<family> block;
    const int64_t step = block_elements / task_.width();
    for (int64_t entry = begin; entry < end; entry += step) {
      block.read(task_, entry, std::min(step, end - entry));
      visit(block);
    }
  }

  template <class T, class Add>
  void gather(T* tables, const Add& add) const {
    parallel_for(call_, parts_ * ranges_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t share = begin; share < end; ++share) {
        const int64_t part = share / ranges_, range = share % ranges_;
        const auto low = static_cast<uint32_t>(slots_ * range / ranges_);
        const auto high = static_cast<uint32_t>(slots_ * (range + 1) / ranges_);
        T* const table = tables + part * slots_;
        std::fill(table + low, table + high, 0);
        for_blocks(task_.count * part / parts_, task_.count * (part + 1) / parts_,
                   [&](Block<family>& block) {
                     if (ranges_ > 1) block.keep(low, high);
                     add(block, table);
                   });
      }
    });
  }

  template <class Visit>
  void for_slots(const Visit& visit) const {
    parallel_for(call_, slots_, elements_per_task, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += block_elements)
        visit(first, std::min(block_elements, end - first));
    });
  }

  // Calls visit(i, the slot of element i) for those that are kept.
  template <class T, class Visit>
  HWY_INLINE void for_each_slot(const Block<family>& block, T* table, const Visit& visit) const {
    if (block.kept == block.count) return visit_slots(block.slots, block.kept, table, visit);
    visit_slots(block.slots, block.kept, table,
                [&](int64_t k, T& slot) { visit(block.places[k], slot); });
  }

  // With later slots on their way from memory.
  template <class T, class Visit>
  HWY_INLINE void visit_slots(const uint32_t* slots, int64_t count, T* table,
                              const Visit& visit) const {
    constexpr int64_t lookahead = 32, cached_slots = 1 << 15;
    if (slots_ <= cached_slots) {
      HWY_UNROLL(4)
      for (int64_t i = 0; i < count; ++i) visit(i, table[slots[i]]);
      return;
    }
    for (int64_t i = 0; i < std::min(lookahead, count); ++i) __builtin_prefetch(table + slots[i]);
    int64_t i = 0;
    HWY_UNROLL(4)
    for (; i + lookahead < count; ++i) {
      __builtin_prefetch(table + slots[i + lookahead]);
      visit(i, table[slots[i]]);
    }
    for (; i < count; ++i) visit(i, table[slots[i]]);
  }

  HWY_NOINLINE void raise_tops(const Block<family>& block, uint32_t* tops) const {
    const Tag<float> d;
    alignas(64) uint32_t orders[block_elements];
    const RowOptions options = task_.options;
    for (int64_t i = 0; i < block.count; i += lanes<float>()) {
      const RebindToUnsigned<decltype(d)> du;
      Store(BitCast(du, height_of<family>(options, block.x_at(i), block.y_at(i))), du, orders + i);
    }
    for (int64_t i = 0; i < block.count; ++i) orders[i] = order_of_float(orders[i]);
    // On copies, since GCC makes a maximum of references a branch, which cannot be foreseen.
    for_each_slot(block, tops, [&](int64_t i, uint32_t& top) { top = std::max(+top, +orders[i]); });
  }

  // Leaves the bits of each slot's top in the first table.
  HWY_NOINLINE void merge_tops(int64_t first, int64_t count) const {
    uint32_t* const tops = tops_ + first;
    for (int64_t part = 1; part < parts_; ++part) {
      const uint32_t* const other = tops + part * slots_;
      for (int64_t i = 0; i < count; ++i) tops[i] = std::max(tops[i], other[i]);
    }
    for (int64_t i = 0; i < count; ++i) tops[i] = float_of_order(tops[i]);
  }

  HWY_NOINLINE void add_units(const Block<family>& block, int64_t* sums) const {
    const Tag<float> d;
    const RebindToUnsigned<decltype(d)> du;
    alignas(64) float values[block_elements + step_elements];
    const int64_t filled = block.kept == block.count ? block.count : 0;
    std::fill(values + filled, values + block.count + step_elements, 1.0F);
    for_each_slot(block, tops_,
                  [&](int64_t i, uint32_t top) { values[i] = std::bit_cast<float>(top); });
    const RowOptions options = task_.options;
    const V unit = Set(d, task_.unit());
    for (int64_t i = 0; i < block.count; i += lanes<float>()) {
      const auto hash = Mul(Iota(du, static_cast<uint32_t>(block.first + i)), Set(du, golden_step));
      const V dither =
          Mul(ConvertTo(d, BitCast(RebindToSigned<decltype(d)>(), ShiftRight<8>(hash))),
              Set(d, 0x1p-24F));
      Store(units_of<family>(options, block.x_at(i), block.y_at(i), Load(d, values + i), unit,
                             dither),
            d, values + i);
    }
    for_each_slot(block, sums,
                  [&](int64_t i, int64_t& sum) { sum += static_cast<int64_t>(values[i]); });
  }

  // Writes the totals, or leaves each slot's State in the first table of sums.
  HWY_NOINLINE void merge_sums(int64_t first, int64_t count) const {
    const Tag<float> d;
    int64_t* const units = sums_ + first;
    for (int64_t part = 1; part < parts_; ++part) {
      const int64_t* const other = units + part * slots_;
      for (int64_t i = 0; i < count; ++i) units[i] += other[i];
    }
    alignas(64) float shifts[block_elements] = {}, sums[block_elements] = {};
    std::memcpy(shifts, tops_ + first, count * sizeof(float));
    for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<float>(units[i]);
    for (int64_t i = 0; i < count; i += lanes<float>()) {
      const V top = Load(d, shifts + i);
      const V sum = sum_from_units<family>(Load(d, sums + i), top, Set(d, task_.unit()));
      Store(shift_for(top), d, shifts + i);
      Store(task_.totals ? total_of<family>(shift_for(top), sum) : sum, d, sums + i);
    }
    if (task_.totals) return write_run(source_of(sums), task_.out.all, first, count);
    for (int64_t i = 0; i < count; ++i)
      units[i] = std::bit_cast<int64_t>(State{shifts[i], sums[i]});
  }

  HWY_NOINLINE void write_results(Block<family>& block) const {
    const Tag<float> d;
    alignas(64) State states[block_elements + step_elements];
    for_each_slot(block, sums_,
                  [&](int64_t i, int64_t state) { states[i] = std::bit_cast<State>(state); });
    std::fill_n(states + block.count, step_elements, State{0, 1});
    if (task_.options.given_planes > 0) {
      const int64_t width = task_.width();
      Band(task_.given, View(), task_.grouping.index, 0, width)
          .read(block.first / width, block.count / width, sink_of(block.y));
    }
    with_fixed_options<family>(task_.options, [&](const RowOptions& options) HWY_ATTR {
      for (int64_t i = 0; i < block.count; i += lanes<float>()) {
        V shift, sum;
        LoadInterleaved2(d, &states[i].shift, shift, sum);
        const V other = options.given_planes > 0 ? Load(d, block.y + i) : block.y_at(i);
        Store(result_of<family>(options, block.x_at(i), other, shift, sum, other), d, block.x + i);
      }
    });
    deliver_run(source_of(block.x), task_.out.all, block.first, block.count, stream_);
  }

  Call& call_;
  const TableTask& task_;
  const int64_t slots_;
  const bool stream_ = task_.out.all.data != task_.x.all.data && worth_streaming(task_.out.all);
  int64_t parts_;
  int64_t ranges_;
  uint32_t* tops_;
  int64_t* sums_;
};

}  // namespace

void reduce_table(Call& call, const TableTask& task) {
  with_segment_family(task.family,
                      [&](auto tag) { Table<decltype(tag)::value>(call, task).run(); });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const TableTask& task) { ONEPASS_DISPATCH(reduce_table)(call, task); }

}  // namespace onepass::cpu
#endif
