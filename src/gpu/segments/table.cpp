// Entries in any order, through a table in the second cache with a slot for each segment and
// column. One pass raises each slot's top, the next adds whole numbers to it, and the last writes
// the results. Integer atomics give the same bits in any order. Those on one address take turns, so
// a block gathers the slots that it meets first, and with them all frequent ones, in local memory.
#include "core/float_order.h"
#include "gpu/segments/entries.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way.
constexpr int batch = 4;
constexpr int step_elements = batch * block_threads;
constexpr int cache_bits = 11;
constexpr int cache_slots = 1 << cache_bits;

struct Table {
  uint32_t* tops;  // In the code of order_of_float.
  uint64_t* sums;  // In the end, each is replaced by the slot's State.
  float unit;
  Divisor width;
  int64_t elements;

  ONEPASS_DEVICE float top_of(uint32_t slot) const {
    return bit_cast<float>(float_of_order(tops[slot]));
  }
  ONEPASS_DEVICE State<float>* states() const { return reinterpret_cast<State<float>*>(sums); }
};

// A thread's elements, a block apart.
template <RowFamily family>
struct Elements {
  int64_t entries[batch];
  int64_t columns[batch];
  int64_t segments[batch];
  uint32_t slots[batch];
  float x[batch];
  float y[batch] = {};
  uint32_t valid;

  ONEPASS_DEVICE Elements(const EntryArrays<family>& arrays, const Table& table, int64_t first) {
    uint32_t present = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < batch; ++i) {
      const int64_t element = first + i * block_threads;
      if (element < table.elements) present |= 1U << i;
      entries[i] = least(element, table.elements - 1);
      columns[i] = 0;
      if (table.width.value > 1) entries[i] = table.width.divide(entries[i], columns[i]);
    }
    arrays.read(entries, columns, x, y);
    valid = arrays.find_segments(entries, segments) & present;
    ONEPASS_UNROLL
    for (int i = 0; i < batch; ++i)
      slots[i] = static_cast<uint32_t>(segments[i] * table.width.value + columns[i]);
  }
};

template <RowFamily family, bool summing>
struct GatherKernel : KernelOf<> {
  struct Shared {
    uint32_t owners[cache_slots];  // A slot plus 1.
    // Local memory has no quick atomics of 64 bits.
    uint32_t low[cache_slots];
    uint32_t high[summing ? cache_slots : 1];
  };

  Table table;
  int64_t chunk;
  EntryArrays<family> arrays;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    for (int i = block.thread(); i < cache_slots; i += block_threads) {
      shared.owners[i] = shared.low[i] = 0;
      if constexpr (summing) shared.high[i] = 0;
    }
    block.barrier();
    const int64_t end = least((block.index() + 1) * chunk, table.elements);
    ONEPASS_ROLLED
    for (int64_t first = block.index() * chunk + block.thread(); first < end;
         first += step_elements) {
      const Elements<family> own(arrays, table, first);
      uint64_t values[batch];
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) values[i] = value_of(own, i, first + i * block_threads);
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) {
        if ((own.valid >> i & 1) != 0) add(shared, own.slots[i], values[i]);
      }
    }
    block.barrier();
    for (int i = block.thread(); i < cache_slots; i += block_threads) {
      if (shared.owners[i] == 0) continue;
      add_to_table(
          shared.owners[i] - 1,
          summing ? uint64_t{shared.high[summing ? i : 0]} << 32 | shared.low[i] : shared.low[i]);
    }
  }

  ONEPASS_DEVICE uint64_t value_of(const Elements<family>& own, int i, int64_t element) const {
    if constexpr (summing) {
      const float dither =
          static_cast<float>(static_cast<uint32_t>(element) * golden_step >> 8) * 0x1p-24F;
      return static_cast<uint64_t>(static_cast<int64_t>(units_of<family>(
          arrays.options, own.x[i], own.y[i], table.top_of(own.slots[i]), table.unit, dither)));
    } else {
      return order_of_float(
          bit_cast<uint32_t>(height_of<family>(arrays.options, own.x[i], own.y[i])));
    }
  }

  ONEPASS_DEVICE void add_to_table(uint32_t slot, uint64_t value) const {
    if constexpr (summing) {
      atomic_add(table.sums + slot, value);
    } else {
      atomic_max(table.tops + slot, static_cast<uint32_t>(value));
    }
  }

  // A slot has two places to try, so that a frequent one seldom finds both taken.
  ONEPASS_DEVICE void add(Shared& shared, uint32_t slot, uint64_t value) const {
    const auto owns = [&](uint32_t place) {
      uint32_t owner = atomic_load(shared.owners + place);
      if (owner == 0) owner = atomic_claim(shared.owners + place, slot + 1);
      return owner == 0 || owner == slot + 1;
    };
    const uint32_t hash = slot * golden_step;
    uint32_t place = hash >> (32 - cache_bits);
    // NOLINTNEXTLINE(bugprone-assignment-in-if-condition): a second try.
    if (!owns(place) && !owns(place = (hash * golden_step) >> (32 - cache_bits)))
      return add_to_table(slot, value);
    const auto low = static_cast<uint32_t>(value);
    if constexpr (summing) {
      const uint32_t carry = atomic_add(shared.low + place, low) + low < low ? 1 : 0;
      atomic_add(shared.high + place, static_cast<uint32_t>(value >> 32) + carry);
    } else if (low > atomic_load(shared.low + place)) {
      atomic_max(shared.low + place, low);
    }
  }
};

template <RowFamily family>
ONEPASS_DEVICE State<float> state_of(const Table& table, uint32_t slot) {
  const float top = table.top_of(slot);
  const auto units = static_cast<float>(static_cast<int64_t>(table.sums[slot]));
  return {shift_for(top), sum_from_units<family>(units, top, table.unit)};
}

template <RowFamily family>
struct SlotsKernel : KernelOf<> {
  Table table;
  int64_t slots;
  bool totals;
  EntryArray out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t slot = block.index() * block_threads + block.thread();
    if (slot >= slots) return;
    const State<float> state = state_of<family>(table, static_cast<uint32_t>(slot));
    if (!totals) return void(table.states()[slot] = state);
    int64_t column;
    const int64_t segment = table.width.divide(slot, column);
    const float total = total_of<family>(state.shift, state.sum);
    out.write({segment}, column, 1, &total);
  }
};

template <RowFamily family>
struct ResultsKernel : KernelOf<> {
  Table table;
  bool has_states;
  Guard guard;
  EntryArrays<family> arrays;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    Elements<family> own(arrays, table, block.index() * step_elements + block.thread());
    State<float> states[batch];
    ONEPASS_UNROLL
    for (int i = 0; i < batch; ++i)
      states[i] = has_states ? table.states()[own.slots[i]] : state_of<family>(table, own.slots[i]);
    float given[batch] = {};
    if constexpr (family == RowFamily::normalize) {
      if (arrays.numbered() && own.valid != 0) arrays.given.read(own.segments, own.columns, given);
    }
    with_fixed_options<family>(arrays.options, [&](const RowOptions& options) {
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i)
        own.x[i] = result_of<family>(options, own.x[i], own.y[i], states[i].shift, states[i].sum,
                                     given[i]);
    });
    arrays.out.write(own.entries, own.columns, guard.failed() ? 0 : own.valid, own.x);
  }
};

}  // namespace

void run(Call& call, const TableTask& task) {
  // Under graph capture there may be entries and no segment.
  const int64_t slots = std::max(task.slots(), task.width());
  const size_t bytes = slots * (sizeof(uint64_t) + sizeof(uint32_t));
  auto* const sums = reinterpret_cast<uint64_t*>(call.take<std::byte>(static_cast<int64_t>(bytes)));
  if (!call.dry) clear(queue_of(call), sums, bytes);
  const int64_t elements = task.count * task.width();
  const Table table{reinterpret_cast<uint32_t*>(sums + slots), sums, task.unit(),
                    Divisor(task.width()), elements};
  const int64_t resident =
      KernelOf<>::resident_blocks * abilities_of(call.name, call.device).processors;
  const int64_t chunk = round_up(ceil_div(elements, resident), step_elements);
  with_segment_family(task.family, [&](auto tag) {
    constexpr RowFamily family = decltype(tag)::value;
    const EntryArrays<family> arrays(call, task);
    launch(call, ceil_div(elements, chunk), GatherKernel<family, false>{{}, table, chunk, arrays});
    launch(call, ceil_div(elements, chunk), GatherKernel<family, true>{{}, table, chunk, arrays});
    // States save each element a load, which a small input needs less than it needs the launch.
    const bool has_states = chunk > step_elements;
    if (task.totals || has_states) {
      launch(call, ceil_div(slots, block_threads),
             SlotsKernel<family>{{}, table, slots, task.totals, arrays.out});
    }
    if (!task.totals) {
      launch(call, ceil_div(elements, step_elements),
             ResultsKernel<family>{{}, table, has_states, task.guard, arrays});
    }
  });
}

}  // namespace onepass::gpu
