#include "zdnn/worker.h"

#include <charconv>

namespace onepass::zdnn {
namespace {

class OneThread final : public ThreadPool {
 public:
  [[nodiscard]] int size() const override { return 1; }
  void run(int /*threads*/, void (*work)(void*), void* argument) const override { work(argument); }
};

const OneThread one_thread;

}  // namespace

struct Worker::Tensor : zdnn_ztensor {
  Tensor(const Worker& worker, const Pages& pages, bool has_values) : zdnn_ztensor{} {
    const auto [dim4, dim3, dim2, dim1] = pages.extents;
    zdnn_init_pre_transformed_desc(ZDNN_NHWC, FP32, &plain, dim4, dim3, dim2, dim1);
    worker.check("zdnn_generate_transformed_desc", zdnn_generate_transformed_desc(&plain, &paged));
    zdnn_init_ztensor(&plain, &paged, this);
    buffer = pages.memory;
    buffer_size = zdnn_getsize_ztensor(&paged);
    is_transformed = has_values;
  }
  Tensor(const Tensor&) = delete;

  zdnn_tensor_desc plain{};
  zdnn_tensor_desc paged{};
};

Worker::Worker(Call& call)
    : Call(call.name, call.device, context_, call.dry),
      whole_(call),
      split_{.report = &report},
      context_{.threads = &one_thread, .split = &split_} {}

void Worker::run(int64_t tile, int64_t count) {
  tile_ = tile;
  count_ = count;
  work_on(tile);
}

std::byte* Worker::take_pages(int64_t count) {
  auto* const memory = take<std::byte>((count + 1) * page_bytes);
  return memory + -reinterpret_cast<uintptr_t>(memory) % page_bytes;
}

bool Worker::check(const char* function, zdnn_status status) const {
  if (status == ZDNN_OK || status == ZDNN_ELEMENT_RANGE_VIOLATION) return status != ZDNN_OK;
  char code[8];
  char* const end = std::to_chars(code, std::end(code), static_cast<uint32_t>(status), 16).ptr;
  throw StatusError(status, name, function, " failed on tile ", tile_ + 1, " of ", count_,
                    " with status 0x", std::string_view(code, end), ": ",
                    zdnn_get_status_message(status));
}

bool Worker::transform(const float* from, const Pages& to) const {
  Tensor tensor(*this, to, false);
  return check("zdnn_transform_ztensor", zdnn_transform_ztensor(&tensor, from));
}

bool Worker::transform_back(const Pages& from, float* to) const {
  const Tensor tensor(*this, from, true);
  return check("zdnn_transform_origtensor", zdnn_transform_origtensor(&tensor, to));
}

bool Worker::apply(Formula formula, const Pages& a, const Pages& b, float clip,
                   const Pages& out) const {
  const Tensor x(*this, a, true), y(*this, b, true);
  Tensor z(*this, out, false);
  switch (formula) {
    case Formula::add: return check("zdnn_add", zdnn_add(&x, &y, &z));
    case Formula::subtract: return check("zdnn_sub", zdnn_sub(&x, &y, &z));
    case Formula::multiply: return check("zdnn_mul", zdnn_mul(&x, &y, &z));
    case Formula::divide: return check("zdnn_div", zdnn_div(&x, &y, &z));
    case Formula::minimum: return check("zdnn_min", zdnn_min(&x, &y, &z));
    case Formula::maximum: return check("zdnn_max", zdnn_max(&x, &y, &z));
    case Formula::exp: return check("zdnn_exp", zdnn_exp(&x, &z));
    case Formula::log: return check("zdnn_log", zdnn_log(&x, &z));
    case Formula::tanh: return check("zdnn_tanh", zdnn_tanh(&x, &z));
    case Formula::sigmoid: return check("zdnn_sigmoid", zdnn_sigmoid(&x, &z));
    default: return check("zdnn_relu", zdnn_relu(&x, &clip, &z));
  }
}

}  // namespace onepass::zdnn
