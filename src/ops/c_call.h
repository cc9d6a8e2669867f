// What the functions of the C API share: DLTensors become views, and exceptions a status.
#pragma once

#include "core/dlpack.h"
#include "core/layout.h"
#include "core/text.h"
#include "onepass/onepass.h"
#include "onepass/onepass.hpp"

namespace onepass {

// Keeps the message for the calling thread.
onepass_status report(onepass_status status, const char* message);

struct CArguments {
  const char* function;
  Context context;

  template <class T>
  const T* require(const T* pointer, const char* name) const {
    if (pointer == nullptr) fail(ErrorCode::value, function, name, " is null");
    return pointer;
  }

  template <class T>
  std::span<T> list(T* items, int count, const char* name) const {
    if (count < 0) fail(ErrorCode::value, function, "the count of ", name, " is ", count);
    if (count > 0) require(items, name);
    return {items, static_cast<size_t>(count)};
  }

  View view(const DLTensor* tensor, const char* name) const {
    return from_dlpack(*require(tensor, name), function, name);
  }

  Dims dims(const int64_t* values, int64_t count, const char* name) const {
    check_rank(count, function, name);
    return Dims(std::span(require(values, name), static_cast<size_t>(count)));
  }

  Dims axes(const int64_t* values, int count, const View& x) const {
    return values != nullptr ? dims(values, count, "axes") : all_axes(x.rank());
  }

  TokenOptions options(const onepass_token_options* given) const {
    if (given == nullptr) return {};
    return {
        given->temperature, given->ignore_index, given->entropy != 0, given->total != 0,
        given->weights != nullptr ? std::optional(view(given->weights, "weights")) : std::nullopt};
  }
};

// A C caller's options for splitting. Its report gets this one's figures at the end.
class CSplit {
 public:
  CSplit(const char* function, const onepass_split& given);
  CSplit(const CSplit&) = delete;
  CSplit& operator=(const CSplit&) = delete;
  ~CSplit();

  Split split;

 private:
  onepass_split_report* given_;
  SplitReport report_;
};

Context context_of(const char* function, const onepass_context& given);

template <class Body>
onepass_status guard(const char* function, const onepass_context* given, const Body& body) {
  try {
    CArguments arguments{function, given != nullptr ? context_of(function, *given) : Context{}};
    std::optional<CSplit> split;
    if (given != nullptr && given->split != nullptr)
      arguments.context.split = &split.emplace(function, *given->split).split;
    body(arguments);
    return ONEPASS_OK;
  } catch (const Error& error) {
    return report(static_cast<onepass_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return report(ONEPASS_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return report(ONEPASS_DEVICE_ERROR, error.what());
  }
}

}  // namespace onepass
