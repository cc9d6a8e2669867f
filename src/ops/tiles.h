// The splitter, as operations use it.
#pragma once

#include "ops/operation.h"
#include "split/split.h"

namespace onepass {

// Calls body(operation, views) for each tile. Those operations take their scratch from the library
// and give it back one by one, so that it does not add up.
template <class Body>
void run_tiles(Operation& operation, const split::Tiling& tiling,
               std::span<const split::Array> arrays, const Body& body) {
  const Context context{.stream = operation.context.stream, .threads = operation.context.threads};
  split::run(operation, tiling, arrays, [&](std::span<const View> tiles) {
    Operation own(operation.name, operation.device, context, false);
    body(own, tiles);
  });
}

}  // namespace onepass
