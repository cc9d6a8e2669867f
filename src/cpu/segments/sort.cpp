// A stable radix sort of keys with their positions, lowest digit first. For each digit, every part
// of the input is counted and then moved by one thread: two reads and one write.
#include <utility>

#include "core/layout.h"
#include "core/threads.h"
#include "cpu/cpu.h"

namespace onepass::cpu {
namespace {

// The places being written to stay in the second cache.
constexpr int max_digit_bits = 12;
// Enough for the cores of a large machine.
constexpr int64_t max_parts = 128;

template <class I>
void sort_pairs(Call& call, const SortTask& task) {
  const int64_t count = task.keys.size();
  const int64_t part_length = std::max(ceil_div(count, max_parts), 2 * elements_per_task);
  const int64_t parts = ceil_div(count, part_length);
  const int widest = std::clamp(bits_of(count), 4, max_digit_bits);
  const int digit_bits = ceil_div(task.bits, ceil_div(task.bits, widest));
  const int64_t digits = int64_t{1} << digit_bits;
  // The same room for any keys, since a dry call cannot know how many bits they have.
  I* const places = call.take<I>(parts << widest);

  for (int low = 0; low < task.bits; low += digit_bits) {
    const I* const keys = array_of<I>(task.keys);
    const I* const order = array_of<I>(task.order);
    I* const moved_keys = array_of<I>(task.spare_keys);
    I* const moved_order = array_of<I>(task.spare_order);
    const auto digit_of = [=](I key) { return key >> low & (digits - 1); };
    const auto for_each_part = [&](const auto& body) {
      parallel_for(call, parts, 1, [&](int64_t begin, int64_t end) {
        for (int64_t part = begin; part < end; ++part) {
          body(places + part * digits, part * part_length,
               std::min((part + 1) * part_length, count));
        }
      });
    };
    for_each_part([=](I* counts, int64_t begin, int64_t end) {
      std::fill_n(counts, digits, 0);
      for (int64_t i = begin; i < end; ++i) ++counts[digit_of(keys[i])];
    });
    parallel_for(call, 1, 1, [=](int64_t, int64_t) {
      I next = 0;
      for (int64_t digit = 0; digit < digits; ++digit) {
        for (int64_t part = 0; part < parts; ++part) {
          next += std::exchange(places[part * digits + digit], next);
        }
      }
    });
    for_each_part([=](I* next, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const I place = next[digit_of(keys[i])]++;
        moved_keys[place] = keys[i];
        moved_order[place] = order[i];
      }
    });
    std::swap(task.keys, task.spare_keys);
    std::swap(task.order, task.spare_order);
  }
}

}  // namespace

void run(Call& call, const SortTask& task) {
  with_index_type(task.keys.dtype, [&]<class I>(I) { sort_pairs<I>(call, task); });
}

}  // namespace onepass::cpu
