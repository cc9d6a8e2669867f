// The vendor's radix sort, in a file of its own because it is slow to compile.
#define ONEPASS_WITH_SORT
#include "gpu/vendor/vendor.h"

namespace onepass::gpu {

void run(Call& call, const SortTask& task) {
  with_index_type(task.keys.dtype, [&](auto index) {
    using U = std::make_unsigned_t<decltype(index)>;
    const auto array = [](const View& view) { return reinterpret_cast<U*>(view.data); };
    if (sort_pairs(call, array(task.keys), array(task.order), array(task.spare_keys),
                   array(task.spare_order), static_cast<U>(task.keys.size()), task.bits)) {
      std::swap(task.keys, task.spare_keys);
      std::swap(task.order, task.spare_order);
    }
  });
}

}  // namespace onepass::gpu
