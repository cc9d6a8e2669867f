#include "onepass/signs.hpp"

#include "ops/operation.h"

namespace onepass {
namespace {

uint8_t* bytes_of(const View& view) { return reinterpret_cast<uint8_t*>(view.data); }

}  // namespace

void pack_signs(const View& x, const View& out, const Context& context) {
  Arguments arguments("pack_signs");
  arguments.floats("x", x);
  arguments.bytes("out", out);
  arguments.result(out, {ceil_div(x.size(), 8)});

  execute(arguments, context, [&](Operation& operation) {
    if (x.size() == 0) return;
    const bool direct = is_flat(merged(out)) && !may_overlap(x, out);
    const View target = direct ? out : operation.take(out.dtype, out.shape);
    operation.run(PackTask{merged(x), bytes_of(target)});
    if (!direct) operation.run(CopyBytesTask{target, merged(out), out.size()});
  });
}

void unpack_signs(const View& bits, double scale, const View& out, const Context& context) {
  Arguments arguments("unpack_signs");
  arguments.bytes("bits", bits);
  arguments.floats("out", out);
  arguments.result(out, out.shape);
  if (ceil_div(out.size(), 8) > bits.size()) {
    arguments.reject("out has ", out.size(), " elements, but bits holds only ", 8 * bits.size());
  }

  execute(arguments, context, [&](Operation& operation) {
    if (out.size() == 0) return;
    View source = merged(bits);
    if (!is_flat(source) || may_overlap(bits, out)) {
      const View temporary = operation.take(bits.dtype, {ceil_div(out.size(), 8)});
      operation.run(CopyBytesTask{source, temporary, temporary.size()});
      source = temporary;
    }
    operation.run(UnpackTask{bytes_of(source), scale, merged(out)});
  });
}

}  // namespace onepass
