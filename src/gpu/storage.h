// Stored values: wide loads, and conversions from and to the type that is computed in.
#pragma once

#include "core/layout.h"
#include "gpu/lanes.h"

namespace onepass::gpu {

// What one load or store instruction moves.
template <int bytes>
struct alignas(bytes) Words {
  uint32_t at[bytes / 4];
};

// The elements in the widest load.
template <class T>
inline constexpr int pack_size = 16 / sizeof(T);

template <class T>
ONEPASS_DEVICE T load(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T>
ONEPASS_DEVICE void store(std::byte* address, const T& value) {
  *reinterpret_cast<T*>(address) = value;
}

template <class T>
ONEPASS_DEVICE Wide<T> widen(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return widen_float16(value.bits);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<float>(uint32_t{value.bits} << 16);
  } else {
    return value;
  }
}

// Doubles reach 16 bits by way of float32, as they do in PyTorch.
template <class T, class F>
ONEPASS_DEVICE T narrow(F value) {
  if constexpr (sizeof(T) == 2) {
    return {static_cast<uint16_t>(narrow_pair<T>(static_cast<float>(value), 0))};
  } else {
    return static_cast<T>(value);
  }
}

// Element i of an array of T that is held in words.
template <class T>
ONEPASS_DEVICE Wide<T> element(const uint32_t* words, int i) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return widen_float16(static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16)));
  } else if constexpr (std::is_same_v<T, float>) {
    return bit_cast<float>(words[i]);
  } else {
    return bit_cast<double>(uint64_t{words[2 * i + 1]} << 32 | words[2 * i]);
  }
}

template <class T, class F, int count>
ONEPASS_DEVICE Words<count * sizeof(T)> to_words(const F (&values)[count]) {
  Words<count * sizeof(T)> words;
  ONEPASS_UNROLL
  for (int i = 0; i < count; ++i) {
    if constexpr (sizeof(T) == 2) {
      if (i % 2 == 1)
        words.at[i / 2] =
            narrow_pair<T>(static_cast<float>(values[i - 1]), static_cast<float>(values[i]));
    } else if constexpr (sizeof(T) == 4) {
      words.at[i] = bit_cast<uint32_t>(static_cast<float>(values[i]));
    } else {
      words.at[2 * i] = static_cast<uint32_t>(bit_cast<uint64_t>(values[i]));
      words.at[2 * i + 1] = static_cast<uint32_t>(bit_cast<uint64_t>(values[i]) >> 32);
    }
  }
  return words;
}

// Calls `body` with a value of the stored type, which is no wider than F. All threads take the
// same branch, so a dtype costs a few instructions and no instantiation of the kernel.
template <class F, class Body>
ONEPASS_DEVICE void with_stored_type(DType dtype, const Body& body) {
  if (dtype == DType::bfloat16) return body(BFloat16{});
  if (dtype == DType::float16) return body(Float16{});
  if constexpr (sizeof(F) == 8) {
    if (dtype == DType::float64) return body(double{});
  }
  body(float{});
}

template <class F>
ONEPASS_DEVICE void store_number(std::byte* address, DType dtype, F value) {
  with_stored_type<F>(dtype, [&](auto stored) { store(address, narrow<decltype(stored)>(value)); });
}

ONEPASS_DEVICE int64_t load_index(const std::byte* address, DType dtype) {
  return dtype == DType::int64 ? load<int64_t>(address) : load<int32_t>(address);
}

// Reads 16 bytes at any address of an array, as two aligned loads and a shift. Loading and
// shifting are separate, so that several loads can be under way. Nothing outside the array's
// extent is read.
template <class T, bool aligned>
struct PackReader {
  Extent extent;

  struct Loaded {
    Words<16> low;
    Words<16> high;
    int skipped;
  };

  ONEPASS_DEVICE Loaded start(const std::byte* address) const {
    Loaded loaded;
    if constexpr (aligned) {
      loaded.low = load<Words<16>>(address);
    } else {
      loaded.skipped = static_cast<int>(reinterpret_cast<uintptr_t>(address) % 16);
      address -= loaded.skipped;
      if (address >= extent.begin && address + 32 <= extent.end) {
        loaded.low = load<Words<16>>(address);
        loaded.high = load<Words<16>>(address + 16);
      } else {
        loaded.low = loaded.high = load_edge(address + loaded.skipped);
        loaded.skipped = 0;
      }
    }
    return loaded;
  }

  ONEPASS_DEVICE static Words<16> finish(const Loaded& loaded) {
    if constexpr (aligned) {
      return loaded.low;
    } else {
      uint32_t words[8];
      ONEPASS_UNROLL
      for (int i = 0; i < 8; ++i) words[i] = i < 4 ? loaded.low.at[i % 4] : loaded.high.at[i % 4];
      ONEPASS_UNROLL
      for (int i = 0; i < 6; ++i) words[i] = (loaded.skipped & 8) != 0 ? words[i + 2] : words[i];
      Words<16> pack;
      ONEPASS_UNROLL
      for (int i = 0; i < 5; ++i) {
        if (sizeof(T) <= 4 && (loaded.skipped & 4) != 0) words[i] = words[i + 1];
      }
      ONEPASS_UNROLL
      for (int i = 0; i < 4; ++i) {
        pack.at[i] = sizeof(T) == 2 ? funnel_right(words[i], words[i + 1], (loaded.skipped & 2) * 8)
                                    : words[i];
      }
      return pack;
    }
  }

 private:
  ONEPASS_DEVICE Words<16> load_edge(const std::byte* address) const {
    Words<16> pack{};
    ONEPASS_ROLLED
    for (int byte = 0; byte < 16; byte += 2) {
      const uint32_t next = address + byte < extent.end ? load<uint16_t>(address + byte) : 0;
      ONEPASS_UNROLL
      for (int i = 0; i < 4; ++i)
        pack.at[i] = funnel_right(pack.at[i], i < 3 ? pack.at[(i + 1) % 4] : next, 16);
    }
    return pack;
  }
};

}  // namespace onepass::gpu
