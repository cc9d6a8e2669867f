// Segments: an Arrangement in one block of memory. It holds the findings and the heads, the order
// and the index, as far as its `contents` say.
#include "ops/segments.h"

#include <cstdlib>

#include "ops/survey.h"

namespace onepass {
namespace {

enum Content : uint32_t {
  has_heads = 1,
  has_order = 2,
  has_index = 4,
  in_order = 8,
  numbered = 16,
  unread = 32,
  needs_order = 64
};

struct Parts {
  View survey;
  View order;
  View index;
  int64_t bytes = 0;
};

Parts parts_of(const Segments& segments) {
  Parts parts;
  const auto add = [&](View& part, bool present, DType dtype, int64_t count) {
    if (!present) return;
    std::byte* const base = segments.storage.data;
    part = View(base != nullptr ? base + parts.bytes : nullptr, dtype, {count},
                segments.storage.device);
    parts.bytes += round_up<int64_t>(count * size_of(dtype), 16);
  };
  const auto has = [&](Content content) { return (segments.contents & content) != 0; };
  add(parts.survey, true, DType::int64,
      (has(has_heads) ? survey_bytes(segments.entries) : int64_t{sizeof(Findings)}) / 8);
  add(parts.order, has(has_order), index_type_for(segments.entries), segments.entries);
  add(parts.index, has(has_index), index_type_for(segments.count), segments.entries);
  return parts;
}

// Pointers end at the number of entries.
int64_t count_entries(const Arguments& arguments, const View& ptr, const Context& context) {
  const gpu::DeviceScope scope(arguments.function, arguments.device);
  Operation operation(arguments, context, false);
  if (!operation.can_read())
    arguments.reject("ptr cannot be read while a graph is captured; make the Segments before");
  const int64_t last = fetch_index(operation, ptr, ptr.size() - 1);
  if (last < 0) arguments.reject("ptr[", ptr.size() - 1, "] is ", last, ", but must be at least 0");
  return std::min(last, int64_t{1} << 56);
}

}  // namespace

Segments make_owned(const char* function, const Groups& groups, const Context& context) {
  std::shared_ptr<void> owner;
  Segments segments =
      make_segments(function, groups, std::nullopt, context, [&](int64_t bytes, Device device) {
        if (device.type == DeviceType::cpu) {
          owner = std::shared_ptr<void>(cpu::allocate(bytes), [](void* data) { std::free(data); });
        } else if constexpr (gpu::built) {
          owner = std::shared_ptr<void>(
              gpu::allocate({function, device, context.stream}, bytes),
              [=](void* data) { gpu::release_when_idle({function, device, nullptr}, data); });
        }
        if (owner == nullptr)
          fail(ErrorCode::memory, function, "no room for ", bytes, " bytes on ", device);
        return View(owner.get(), DType::uint8, {bytes}, device);
      });
  segments.owner = std::move(owner);
  return segments;
}

Segments make_segments(const char* function, const Groups& groups, const std::optional<Use>& use,
                       const Context& context, const Allocate& allocate) {
  Arguments arguments(function);
  Pattern pattern =
      check_groups(arguments, groups, use ? std::optional(use->entries) : std::nullopt);
  if (pattern.prebuilt != nullptr) arguments.reject("the groups are Segments already");
  if (!use && pattern.ptr && !pattern.sparse)
    pattern.entries = count_entries(arguments, *pattern.ptr, context);
  Segments segments;
  execute(arguments, context, [&](Operation& operation) {
    const Arrangement found = arrange(operation, pattern, use);
    if (operation.dry) return;
    const Grouping& grouping = found.grouping;
    const auto bit = [](bool set, Content content) -> uint32_t {
      return set ? uint32_t{content} : 0;
    };
    const bool keeps_index =
        grouping.index.data != nullptr && (!use || use->numbered || grouping.heads == nullptr);
    if (found.numbered && (!use || use->numbered) && grouping.count == largest<int64_t>)
      arguments.reject("num_segments must be given while a graph is captured");
    segments.entries = pattern.entries;
    segments.count = grouping.count;
    segments.contents = bit(grouping.heads != nullptr, has_heads) |
                        bit(grouping.order.data != nullptr, has_order) |
                        bit(keeps_index, has_index) | bit(found.in_order, in_order) |
                        bit(found.numbered && (keeps_index || pattern.entries == 0), numbered) |
                        bit(found.unread, unread) | bit(found.needs_order, needs_order);
    segments.storage = allocate(parts_of(segments).bytes, operation.device);

    const Parts parts = parts_of(segments);
    const auto keep = [&](const View& from, const View& to) {
      if (to.data != nullptr && to.size() > 0) operation.run(TakeKeysTask{from, {}, to});
    };
    keep(View(found.findings, DType::int64, parts.survey.shape, operation.device), parts.survey);
    keep(grouping.order, parts.order);
    keep(grouping.index, parts.index);
  });
  return segments;
}

Arrangement load_segments(const char* function, const Segments& segments) {
  const auto has = [&](Content content) { return (segments.contents & content) != 0; };
  const Parts parts = parts_of(segments);
  const View storage = merged(segments.storage);
  if (!is_flat(storage) || storage.size() != parts.bytes || !is_aligned(storage.data, 8) ||
      !(has(has_heads) || has(has_index))) {
    fail(ErrorCode::value, function, "segments is not as it was made");
  }
  auto* const findings = reinterpret_cast<Findings*>(storage.data);
  auto* const heads = has(has_heads) ? reinterpret_cast<uint64_t*>(findings + 1) : nullptr;
  return {{heads, parts.order, parts.index, segments.count},
          has(in_order),
          has(numbered),
          findings,
          has(unread),
          has(needs_order)};
}

Segments Segments::from_ptr(const View& ptr, const Context& context) {
  return make_owned("Segments.from_ptr", ByPtr{ptr}, context);
}

Segments Segments::from_index(const View& index, std::optional<int64_t> num_segments,
                              const Context& context) {
  return make_owned("Segments.from_index", ByIndex{index, num_segments}, context);
}

Segments Segments::along(const Coo& pattern, int64_t axis, const Context& context) {
  return make_owned("Segments.along", Along<Coo>{pattern, axis}, context);
}

Segments Segments::along(const Csr& pattern, int64_t axis, const Context& context) {
  return make_owned("Segments.along", Along<Csr>{pattern, axis}, context);
}

}  // namespace onepass
