#include "cpu/rows/bands.h"

#include <numeric>

#include "core/layout.h"

namespace onepass::cpu {
namespace {

// Longer rows earn back the cost of reducing across the lanes of a vector.
constexpr int64_t short_row(RowFamily family) { return family == RowFamily::project ? 24 : 112; }
// Narrower bands would leave most lanes idle, or use only part of what memory delivers.
constexpr int64_t least_width = 8;
constexpr int64_t narrow_band = 64;
// Of all bands: enough to share them among the cores of a large machine. It bounds the scratch.
constexpr int64_t most_parts = 128;

// Narrow, if a row then is held whole, or if another array is moved by rows.
int64_t band_for(const RowTask& task) {
  const int64_t holding = (held_elements / task.length / line_unit - 1) * line_unit;
  if (holding >= narrow_band) return std::min(holding, widest_band);
  return is_flat(task.y.along) || is_flat(task.out.along) ? narrow_band : widest_band;
}

}  // namespace

std::optional<Bands> cut_bands(const RowTask& task) {
  using enum Bands::Kind;
  const int64_t width = slab_width(task), slab = task.length * width;
  if (slab == 0 || (width == 1 && slab > short_row(task.family))) return std::nullopt;
  if (const int64_t fitting = std::min(turned_elements / slab, widest_band / width);
      fitting >= line_unit) {
    return Bands{task, width, turned, fitting - fitting % line_unit};
  }
  // Short rows would not earn back the merging of a line's steps, and the padding of a last line
  // would count in a plain total.
  const int64_t fold = line_unit / std::gcd(width, line_unit);
  const bool folds = width < narrow_band &&
                     fold * width <= std::min(widest_band, 8 * task.length) && !task.options.total;
  if (!folds && width < least_width) return std::nullopt;
  const int64_t size =
      folds ? width : round_up(ceil_div(width, ceil_div(width, band_for(task))), line_unit);
  const int64_t chunk =
      folds ? held_elements / (fold * width) * fold : held_elements / pitch_for(size);
  Bands bands{task, width, folds ? folded : wide, size, folds ? fold : 1, chunk};
  bands.part = chunk * ceil_div(task.length, chunk * ceil_div(most_parts, bands.count()));
  return bands;
}

}  // namespace onepass::cpu
