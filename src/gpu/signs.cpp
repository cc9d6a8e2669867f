// One pass each way, through the elementwise loader.
#include "gpu/signs.h"

namespace onepass::gpu {
namespace {

template <class F, bool strided>
struct PackKernel : KernelOf<F> {
  static constexpr int resident_blocks = strided ? 5 : 8;

  int64_t count;
  uint8_t* bits;
  ArrayOperand<F, strided> x;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const Share<F> share(block.index(), block.thread(), count);
    typename ArrayOperand<F, strided>::Loaded loaded;
    Values<F> values;
    x.start(share, loaded);
    x.finish(share, loaded, values);
    write_signs(block, share, values, [&](int64_t byte) { return bits + byte; });
  }
};

template <class F, bool strided>
struct UnpackKernel : KernelOf<F> {
  static constexpr int resident_blocks = strided || sizeof(F) == 8 ? 4 : 8;

  int64_t count;
  const uint8_t* bits;
  F scale;
  ArrayOperand<F, strided> out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    constexpr int pack = pack_size<F>;
    const Share<F> share(block.index(), block.thread(), count);
    const uint8_t* const first = bits + (share.first >> 3);
    const int skipped = block.thread() * pack & 7;
    Values<F> values;
    ONEPASS_UNROLL
    for (int p = 0; p < packs_per_thread; ++p) {
      const uint32_t byte =
          share.whole || share.position(p) < count ? first[p * Share<F>::pack_step / 8] : 0;
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i)
        values[p * pack + i] = (byte << skipped & 0x80U >> i) != 0 ? scale : -scale;
    }
    // Written past the cache, the result leaves the bits in it.
    out.template write<true>(share, values);
  }
};

template <class F, bool strided>
struct ExpandKernel : KernelOf<F> {
  static constexpr int resident_blocks = strided || sizeof(F) == 8 ? 4 : 6;

  int64_t count;
  RowsOfSigns in;
  float limit;
  ArrayOperand<F, strided> out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    constexpr int pack = pack_size<F>;
    const Share<F> share(block.index(), block.thread(), count);
    Values<F> values;
    ONEPASS_UNROLL
    for (int p = 0; p < packs_per_thread; ++p) {
      const PackOfSigns signs = in.read(share, p);
      const F scale = saturate(signs.scale, limit);
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i) values[p * pack + i] = signs.is_plus(i) ? scale : -scale;
    }
    out.template write<true>(share, values);
  }
};

struct CopyBytesKernel : KernelOf<> {
  int64_t count;
  const std::byte* from;
  std::byte* to;
  Indexer from_layout;
  Indexer to_layout;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t i = block.index() * block_threads + block.thread();
    if (i < count) to[to_layout.offset(i)] = from[from_layout.offset(i)];
  }
};

}  // namespace

void run(Call& call, const PackTask& task) {
  with_operand_kind(task.x.dtype, {&task.x}, [&](auto number, auto strided) {
    using F = decltype(number);
    constexpr bool is_strided = decltype(strided)::value;
    const PackKernel<F, is_strided> kernel{
        {}, task.x.size(), task.bits, ArrayOperand<F, is_strided>(call, task.x)};
    launch(call, ceil_div(kernel.count, Share<F>::tile), kernel);
  });
}

void run(Call& call, const UnpackTask& task) {
  with_operand_kind(task.out.dtype, {&task.out}, [&](auto number, auto strided) {
    using F = decltype(number);
    constexpr bool is_strided = decltype(strided)::value;
    launch(call, ceil_div(task.out.size(), Share<F>::tile),
           UnpackKernel<F, is_strided>{{},
                                       task.out.size(),
                                       task.bits,
                                       static_cast<F>(task.scale),
                                       ArrayOperand<F, is_strided>(call, task.out)});
  });
}

void run(Call& call, const ExpandTask& task) {
  with_operand_kind(task.out.dtype, {&task.out}, [&](auto number, auto strided) {
    using F = decltype(number);
    constexpr bool is_strided = decltype(strided)::value;
    const ExpandKernel<F, is_strided> kernel{{},
                                             task.out.size(),
                                             RowsOfSigns(task.in),
                                             task.limit,
                                             ArrayOperand<F, is_strided>(call, task.out)};
    launch(call, ceil_div(kernel.count, Share<F>::tile), kernel);
  });
}

void run(Call& call, const CopyBytesTask& task) {
  launch(call, ceil_div(task.count, block_threads),
         CopyBytesKernel{{},
                         task.count,
                         task.from.data,
                         task.to.data,
                         Indexer(call, task.from),
                         Indexer(call, task.to)});
}

}  // namespace onepass::gpu
