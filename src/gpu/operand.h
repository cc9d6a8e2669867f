// The one broadcasting loader, and its twin for results. A block covers a tile of consecutive
// row-major positions, and a thread holds a few packs of it, in the computed type F.
#pragma once

#include "gpu/indexer.h"
#include "gpu/storage.h"

namespace onepass::gpu {

// Enough loads under way to fill the memory's pipeline, even at two bytes an element.
inline constexpr int packs_per_thread = 4;

template <class F, int packs = packs_per_thread>
using Values = F[packs * pack_size<F>];

// Leaves the results in `a`.
template <int arity, class F, int count>
ONEPASS_DEVICE void apply(Formula formula, F (&a)[count], const F (&b)[count]) {
  with_formula<arity>(formula, [&](auto tag) {
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) a[i] = evaluate<decltype(tag)::value>(a[i], b[i]);
  });
}

// One thread's share of a tile.
template <class F, int packs = packs_per_thread>
struct Share {
  static constexpr int pack_step = block_threads * pack_size<F>;
  static constexpr int tile = packs * pack_step;

  int64_t first;
  int64_t count;  // Of the whole array.
  bool whole;     // Whether the array fills the tile.

  ONEPASS_DEVICE Share(int64_t index, int thread, int64_t count)
      : first(index * tile + thread * pack_size<F>),
        count(count),
        whole((index + 1) * tile <= count) {}

  ONEPASS_DEVICE int64_t position(int pack) const { return first + pack * pack_step; }
};

// An array in a kernel that is `strided` can have any layout; in another, it is flat or constant.
// `by_rows` also loads aligned rows by packs, at a price for the operands that have none.
template <class F, bool strided, int packs = packs_per_thread, bool by_rows = false,
          class Index = int64_t>
class ArrayOperand {
 public:
  static constexpr int pack = pack_size<F>;

  ArrayOperand() = default;
  ArrayOperand([[maybe_unused]] Call& call, const View& view, F number = 0)
      : data_(view.data),
        number_(number),
        dtype_(view.dtype),
        constant_(is_constant(view)),
        packed_(has_packs(view)) {
    if constexpr (strided) {
      if (view.data != nullptr) layout_ = IndexerOf<Index>(call, view);
    }
  }

  static bool is_constant(const View& view) {
    return view.data == nullptr ||
           (view.rank() == 1 && (view.size() == 1 || view.byte_strides[0] == 0));
  }
  // Whether every pack is an aligned run.
  static bool has_packs(View view) {
    if (view.data == nullptr || view.byte_strides.back() != size_of(view.dtype)) return false;
    if (view.rank() > 1 && (!by_rows || view.shape.back() % pack != 0)) return false;
    view.shape.back() = 1;
    return is_aligned(view, pack * size_of(view.dtype));
  }
  static bool needs_strides(const View& view) {
    return !is_constant(view) && !(view.rank() == 1 && has_packs(view));
  }

  // Bits as they were loaded: side by side, or each element in the low bytes of an F.
  using Loaded = Words<16>[packs];

  // Only loads, so that those of all operands can be under way at once.
  ONEPASS_DEVICE void start(const Share<F, packs>& share, Loaded& loaded) const {
    if (constant_) return;
    with_stored_bits<F>(dtype_, [&](auto bits) { start_as<decltype(bits)>(share, loaded); });
  }

  // The same into local memory, `pitch` apart. It is there after await_copies.
  ONEPASS_DEVICE void start(const Share<F, packs>& share, Words<16>* to, int pitch) const {
    if (constant_) return;
    with_stored_bits<F>(dtype_, [&](auto bits) {
      using Run = Words<pack * sizeof(bits)>;
      if (packed_ && share.whole) {
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) {
          copy_to_local(reinterpret_cast<Run*>(to + p * pitch),
                        reinterpret_cast<const Run*>(pack_at(share, p, sizeof(bits))));
        }
        return;
      }
      Loaded loaded;
      start_as<decltype(bits)>(share, loaded);
      ONEPASS_UNROLL
      for (int p = 0; p < packs; ++p) to[p * pitch] = loaded[p];
    });
  }

  // Whether `finish` would change nothing.
  [[nodiscard]] constexpr bool is_loaded_as_is() const {
    return !constant_ && dtype_ == dtype_of<F>();
  }

  ONEPASS_DEVICE void finish(const Share<F, packs>& share, const Loaded& loaded,
                             Values<F, packs>& values) const {
    with_stored_type<F>(dtype_, [&](auto stored) {
      using T = decltype(stored);
      const auto fill = [&](const auto& value_at) {
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) {
          ONEPASS_UNROLL
          for (int i = 0; i < pack; ++i) values[p * pack + i] = value_at(p, i);
        }
      };
      if (constant_) {
        const F number = data_ != nullptr ? widen(load<T>(data_)) : number_;
        fill([&](int, int) { return number; });
      } else if (sizeof(T) == sizeof(F) || (packed_ && share.whole)) {
        fill([&](int p, int i) { return element<T>(loaded[p].at, i); });
      } else {
        fill([&](int p, int i) { return element<T>(loaded[p].at, i * (sizeof(F) / sizeof(T))); });
      }
    });
  }

  template <bool streaming = false>
  ONEPASS_DEVICE void write(const Share<F, packs>& share, const Values<F, packs>& values) const {
    with_stored_type<F>(dtype_, [&](auto stored) {
      using T = decltype(stored);
      if (packed_ && share.whole) {
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) {
          auto* const target =
              reinterpret_cast<Words<pack * sizeof(T)>*>(pack_at(share, p, sizeof(T)));
          const auto words = to_words<T, pack>(values + p * pack);
          streaming ? store_streaming(target, words) : void(*target = words);
        }
        return;
      }
      ONEPASS_UNROLL
      for (int p = 0; p < packs; ++p) {
        if (share.position(p) >= share.count) continue;
        Index offsets[pack];
        const bool adjacent = locate(share, p, sizeof(T), offsets);
        if (adjacent && reinterpret_cast<uintptr_t>(data_ + offsets[0]) % (pack * sizeof(T)) == 0) {
          store(data_ + offsets[0], to_words<T, pack>(values + p * pack));
          continue;
        }
        ONEPASS_UNROLL
        for (int i = 0; i < pack; ++i) {
          if (share.position(p) + i < share.count)
            store(data_ + offsets[i], narrow<T>(values[p * pack + i]));
        }
      }
    });
  }

 private:
  ONEPASS_DEVICE std::byte* pack_at(const Share<F, packs>& share, int p, size_t size) const {
    if constexpr (by_rows) {
      if (!layout_.is_one_row())
        return data_ + layout_.offset(static_cast<Index>(share.position(p)));
    }
    return data_ + share.position(p) * size;
  }

  // Positions past the end get the last element's offset. Returns whether the pack is one run.
  ONEPASS_DEVICE bool locate(const Share<F, packs>& share, int p, int size,
                             Index (&offsets)[pack]) const {
    const auto position = [&](int i) {
      return least(static_cast<Index>(share.position(p)) + i, static_cast<Index>(share.count) - 1);
    };
    if constexpr (strided) {
      Index column;
      offsets[0] = layout_.offset(position(0), column);
      if (column + pack <= layout_.row_length()) {
        ONEPASS_UNROLL
        for (int i = 1; i < pack; ++i) offsets[i] = offsets[i - 1] + layout_.column_stride();
        return layout_.column_stride() == size;
      }
      ONEPASS_UNROLL
      for (int i = 1; i < pack; ++i) {
        offsets[i] = ++column < layout_.row_length() ? offsets[i - 1] + layout_.column_stride()
                                                     : layout_.offset(position(i), column);
      }
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i) offsets[i] = position(i) * size;
    }
    return false;
  }

  template <class Bits>
  ONEPASS_DEVICE void start_as(const Share<F, packs>& share, Loaded& loaded) const {
    if (packed_ && share.whole) {
      ONEPASS_UNROLL
      for (int p = 0; p < packs; ++p) {
        const auto words = load<Words<pack * sizeof(Bits)>>(pack_at(share, p, sizeof(Bits)));
        ONEPASS_UNROLL
        for (int i = 0; i < static_cast<int>(sizeof(words) / 4); ++i) loaded[p].at[i] = words.at[i];
      }
      return;
    }
    // Element by element. The first cache serves a pack's later loads from the line of its first.
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) {
      Index offsets[pack];
      locate(share, p, sizeof(Bits), offsets);
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i) {
        const Bits bits = load<Bits>(data_ + offsets[i]);
        loaded[p].at[i * sizeof(F) / 4] = static_cast<uint32_t>(bits);
        if constexpr (sizeof(Bits) == 8)
          loaded[p].at[2 * i + 1] = static_cast<uint32_t>(bits >> 32);
      }
    }
  }

  std::byte* data_;
  F number_;
  DType dtype_;
  bool constant_;
  bool packed_;
  std::conditional_t<strided, IndexerOf<Index>, Nothing> layout_;
};

// Calls body(F{}, strided), with `strided` a constant that is true only if a view needs it.
template <class Body>
void with_operand_kind(DType precision, std::initializer_list<const View*> views,
                       const Body& body) {
  with_wide_type(precision, [&](auto number) {
    const bool strided = std::any_of(views.begin(), views.end(), [](const View* view) {
      return ArrayOperand<decltype(number), false>::needs_strides(*view);
    });
    strided ? body(number, std::true_type{}) : body(number, std::false_type{});
  });
}

}  // namespace onepass::gpu
