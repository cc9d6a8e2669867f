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

template <class T, int count, class F>
ONEPASS_DEVICE Words<count * sizeof(T)> to_words(const F* values) {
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

// Between a run of T, aligned to its whole size, and registers.
template <class T, int count>
ONEPASS_DEVICE void load_run(const T* run, Wide<T> (&values)[count]) {
  if constexpr (count == 1) {
    values[0] = widen(*run);
  } else {
    const auto words = *reinterpret_cast<const Words<count * sizeof(T)>*>(run);
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) values[i] = element<T>(words.at, i);
  }
}

template <class T, int count>
ONEPASS_DEVICE void store_run(T* run, const Wide<T> (&values)[count]) {
  if constexpr (count == 1) {
    *run = narrow<T>(values[0]);
  } else {
    *reinterpret_cast<Words<count * sizeof(T)>*>(run) = to_words<T, count>(values);
  }
}

// The largest element. Some devices compare 16-bit elements two at a time.
template <class T, int bytes>
ONEPASS_DEVICE Wide<T> maximum_in(const Words<bytes>& words) {
  if constexpr (sizeof(T) == 2 && has_max_pair) {
    uint32_t pair = words.at[0];
    ONEPASS_UNROLL
    for (int i = 1; i < bytes / 4; ++i) pair = max_pair(T{}, pair, words.at[i]);
    return Max(element<T>(&pair, 0), element<T>(&pair, 1));
  } else {
    Wide<T> maximum = element<T>(words.at, 0);
    ONEPASS_UNROLL
    for (int i = 1; i < bytes / int{sizeof(T)}; ++i)
      maximum = Max(maximum, element<T>(words.at, i));
    return maximum;
  }
}

template <int count, class T>
ONEPASS_DEVICE Wide<T> maximum_of_run(const T* run) {
  if constexpr (count == 1) {
    return widen(*run);
  } else {
    const auto words = *reinterpret_cast<const Words<count * sizeof(T)>*>(run);
    return maximum_in<T>(words);
  }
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

// The same with an unsigned integer of the stored type's size.
template <class F, class Body>
ONEPASS_DEVICE void with_stored_bits(DType dtype, const Body& body) {
  if (dtype < DType::float32) return body(uint16_t{});
  if constexpr (sizeof(F) == 8) {
    if (dtype == DType::float64) return body(uint64_t{});
  }
  body(uint32_t{});
}

template <class F>
ONEPASS_DEVICE F load_number(const std::byte* address, DType dtype) {
  F value;
  with_stored_type<F>(dtype, [&](auto stored) { value = widen(load<decltype(stored)>(address)); });
  return value;
}

template <class F>
ONEPASS_DEVICE void store_number(std::byte* address, DType dtype, F value) {
  with_stored_type<F>(dtype, [&](auto stored) { store(address, narrow<decltype(stored)>(value)); });
}

// Reads a pack of 16 bytes. Unless it is `aligned`, that takes several loads, of which the first
// cache serves all but one. Starting and finishing are separate, so that several packs can be
// under way.
template <class T, bool aligned>
class Pack {
 public:
  static constexpr int size = pack_size<T>;

  // `present` is how many elements exist from `address` on, if that is less than a pack.
  ONEPASS_DEVICE void start(const std::byte* address, int present) {
    if (present < size) return;
    if constexpr (aligned) {
      words_ = load<Words<16>>(address);
    } else if constexpr (sizeof(T) == 8) {
      ONEPASS_UNROLL
      for (int i = 0; i < 2; ++i) {
        const auto half = load<Words<8>>(address + 8 * i);
        words_.at[2 * i] = half.at[0];
        words_.at[2 * i + 1] = half.at[1];
      }
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < 4; ++i) words_.at[i] = load<uint32_t>(address - skipped(address) + 4 * i);
      if constexpr (sizeof(T) == 2) last_ = load<uint16_t>(address + 14);
    }
  }

  // Elements that do not exist become -inf.
  ONEPASS_DEVICE void finish(const std::byte* address, int present) {
    if (present < size) {
      Wide<T> values[size];
      ONEPASS_UNROLL
      for (int i = 0; i < size; ++i) {
        values[i] = sizeof(T) > 2 && i + 1 < size && i < present
                        ? widen(load<T>(address + i * sizeof(T)))
                        : -infinity<Wide<T>>;
      }
      words_ = to_words<T, size>(values);
      // Short elements are pushed in one by one, which takes fewer registers.
      ONEPASS_ROLLED
      for (int i = sizeof(T) == 2 ? present - 1 : -1; i >= 0; --i) {
        ONEPASS_UNROLL
        for (int k = 3; k > 0; --k) words_.at[k] = funnel_right(words_.at[k - 1], words_.at[k], 16);
        words_.at[0] = words_.at[0] << 16 | load<uint16_t>(address + 2 * i);
      }
    } else if constexpr (!aligned && sizeof(T) == 2) {
      ONEPASS_UNROLL
      for (int i = 0; i < 4; ++i) {
        words_.at[i] = funnel_right(words_.at[i], i < 3 ? words_.at[(i + 1) % 4] : last_,
                                    8 * skipped(address));
      }
    }
  }

  ONEPASS_DEVICE Wide<T> operator[](int i) const { return element<T>(words_.at, i); }
  ONEPASS_DEVICE const Words<16>& words() const { return words_; }

 private:
  ONEPASS_DEVICE static uint32_t skipped(const std::byte* address) {
    return sizeof(T) == 2 ? static_cast<uint32_t>(reinterpret_cast<uintptr_t>(address)) & 2 : 0;
  }

  Words<16> words_;
  uint32_t last_;
};

}  // namespace onepass::gpu
