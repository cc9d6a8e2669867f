#pragma once

#include "ops/c_call.h"

namespace onepass {

template <class T>
std::span<const T> list(const CArguments& c, const T* items, int count, const char* name) {
  if (count < 0) fail(ErrorCode::value, c.function, "the count of ", name, " is ", count);
  return {count > 0 ? c.require(items, name) : items, static_cast<size_t>(count)};
}

}  // namespace onepass
