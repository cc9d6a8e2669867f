// The CPU back end, as `ops` sees it.
#pragma once

#include "core/call.h"
#include "core/tasks.h"

namespace onepass::cpu {

void run(Call& call, const MapTask& task);
void run(Call& call, const ChainTask& task);
void run(Call& call, const LogsumexpTask& task);
void run(Call& call, const RowTask& task);
void run(Call& call, const PackTask& task);
void run(Call& call, const UnpackTask& task);
void run(Call& call, const CopyBytesTask& task);
void run(Call& call, const CompressTask& task);
void run(Call& call, const AverageTask& task);
void run(Call& call, const MomentumTask& task);
void run(Call& call, const ExpandTask& task);
void run(Call& call, const DescendTask& task);
void run(Call& call, const MarkPointersTask& task);
void run(Call& call, const MarkKeysTask& task);
void run(Call& call, const TakeKeysTask& task);
void run(Call& call, const SortTask& task);
void run(Call& call, const ExpandPointersTask& task);
void run(Call& call, const RankGroupsTask& task);
void run(Call& call, const SegmentTask& task);
void run(Call& call, const TableTask& task);

double read_number(const std::byte* address, DType dtype);
// The accumulator after an action on `a`, with the operand `b`.
double evaluate_numbers(Action action, double a, double b);

// Aligned for any vector, and to be freed with std::free. Null if there is no room.
void* allocate(size_t bytes);

// For memory about to be written for the first time, where page faults can take most of the time.
void prefer_huge_pages(void* memory, size_t bytes);
// Takes those faults now, each thread on pages of its own. The contents stay as they are.
void populate(const Call& call, const std::byte* begin, const std::byte* end);

}  // namespace onepass::cpu
