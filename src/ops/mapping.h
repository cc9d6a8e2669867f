// What single elementwise operations and chains share.
#pragma once

#include <array>

#include "ops/tiles.h"

namespace onepass {

// Checks an operand of work on `device`. As in PyTorch, one number on the host can meet arrays on
// any device, and becomes a number here.
void take_operand(Arguments& arguments, const char* name, const Operand& operand, Device device,
                  MapInput& input);

// Gives an input the shape of `out`.
void broadcast_input(const Arguments& arguments, const char* name, MapInput& input,
                     const Dims& shape);

DType precision_for(std::span<const Operand* const> operands, std::span<const View> outs);

// Whether writing `out` could change an element of `input` other than its own.
inline bool disturbs(const View& out, const MapInput& input) {
  const View& view = input.array;
  return view.data != nullptr && !coincide(view, out) && may_overlap(view, out);
}

// A GPU's kernels for narrower arrays know no doubles, so a single one is rounded first.
void round_wide_input(Operation& operation, MapInput& input, DType precision);

// Calls kernel(operation) for the whole, or for each tile with the views set to it. They have one
// shape, and the kernel may change them. With `only_converts`, a tile may cross a link in the
// other's dtype.
template <class Kernel>
void run_mapping(Operation& operation, DType precision, std::span<MapInput> inputs,
                 std::span<View> outs, bool only_converts, const Kernel& kernel) {
  if (outs[0].size() == 0) return;
  for (MapInput& input : inputs) round_wide_input(operation, input, precision);
  if (!operation.is_split) return kernel(operation);
  std::vector<split::Array> arrays;
  for_each_view(inputs, {}, [&](const View& view) { arrays.push_back({view}); });
  for (const View& out : outs) arrays.push_back({out, true});
  for (size_t i = 0; only_converts && arrays.size() == 2 && i < 2; ++i) {
    const DType other = arrays[1 - i].view.dtype;
    if (size_of(other) < size_of(arrays[i].view.dtype)) arrays[i].narrow = other;
  }
  run_tiles(operation, split::plan(operation, arrays), arrays,
            [&](Operation& tile, std::span<const View> views) {
              auto next = views.begin();
              for_each_view(inputs, outs, [&](View& view) { view = *next++; });
              kernel(tile);
            });
}

// Infinity for none.
double checked_clip(std::optional<double> clip);

// One formula that has a map. `names` are those of the operands.
void map(const char* function, Formula formula, const Operand& a, const Operand& b,
         std::array<const char*, 2> names, const View& out, const Context& context);

}  // namespace onepass
