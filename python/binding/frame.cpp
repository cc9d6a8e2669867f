#include "frame.h"

#include <utility>

#include "core/layout.h"
#include "core/text.h"
#include "ops/operation.h"

namespace onepass::python {
namespace {

bool suits(Role role, DType dtype) {
  return role == Role::floats    ? is_float(dtype)
         : role == Role::indices ? is_index(dtype)
                                 : dtype == DType::uint8;
}

const char* name_of(Role role) {
  return role == Role::floats ? "floats" : role == Role::indices ? "indices" : "bytes";
}

std::string name_of(const Framework* framework) {
  return nb::str(framework->adapter.attr("name")).c_str();
}

bool is_on_host(const Array& array) { return array.view.device.type == DeviceType::cpu; }

}  // namespace

Frame::Frame(const char* function, nb::handle device, bool crosses)
    : function(function), can_split_(true), crosses_(crosses || !device.is_none()) {
  if (!device.is_none()) target_ = parse_device(function, device);
}

template <class Test>
const Array* Frame::find_input(const Test& test) const {
  for (const Array& array : std::span(inputs_, std::min(input_count_, 2))) {
    if (test(array)) return &array;
  }
  const auto found = std::ranges::find_if(more_inputs_, test);
  return found != more_inputs_.end() ? &*found : nullptr;
}

// On a GPU, another framework's array would be ordered on another stream.
void Frame::check_framework(const char* name, const Array& array, bool strictly) {
  const Device device = array.view.device;
  Anchor& anchor = anchors_[crosses_ && !is_on_host(array) ? 1 : 0];
  if (anchor.array == nullptr) {
    anchor = {&array, name};
    check_built(function, name, device);
    if (!is_on_host(array)) scope_.emplace(function, device);
  }
  if (array.framework == anchor.array->framework || (!strictly && is_on_host(array))) return;
  fail(ErrorCode::type, function, name, " is a ", name_of(array.framework), " array",
       strictly ? "" : text(" on ", device), ", but ", anchor.name, " is a ",
       name_of(anchor.array->framework), " array");
}

const View& Frame::input(const char* name, nb::handle object, Role role,
                         std::optional<DType> integers_as) {
  const Argument argument{function, name};
  const auto where = [&] { return nb::str(text(function, ": ", name).c_str()); };
  Array& array =
      input_count_ < std::ssize(inputs_) ? inputs_[input_count_] : more_inputs_.emplace_back();
  array.object = nb::borrow(object);
  const Framework* framework = framework_of(argument, object);
  if (framework == nullptr) {
    const nb::handle like = input_count_ > 0 ? nb::handle(inputs_[0].object) : nb::none();
    array.object = helper("as_array")(where(), object, name_of(role), like);
    framework = framework_of(argument, array.object);
  }
  if (!framework->describe(argument, array, false) || !suits(role, array.view.dtype)) {
    // One integer among many 16-bit values, as in x / mask.sum(), must not be rounded to them.
    if (integers_as && input_count_ > 0 && inputs_[0].view.rank() > 0 &&
        nb::cast<int>(array.object.attr("ndim")) == 0) {
      integers_as = std::max(*integers_as, DType::float32);
    }
    const nb::object wanted =
        integers_as ? nb::str(to_text(*integers_as).c_str()) : nb::object(nb::none());
    array.object = framework->adapter.attr("convert")(where(), array.object, name_of(role), wanted);
    if (!framework->describe(argument, array, false)) {
      fail(ErrorCode::type, function, name, " cannot share its memory");
    }
  }
  return accept(name, array, framework, role);
}

const View* Frame::try_leading(const char* name, nb::handle object) {
  const Framework* framework = framework_of({function, name}, object);
  if (framework == nullptr) return nullptr;
  Array& array = inputs_[0];
  array.object = nb::borrow(object);
  const bool leads = framework->describe({function, name}, array, false) &&
                     is_float(array.view.dtype) &&
                     (array.view.rank() > 0 || array.view.device.type != DeviceType::cpu);
  return leads ? &accept(name, array, framework, Role::floats) : nullptr;
}

const View& Frame::accept(const char* name, Array& array, const Framework* framework, Role role) {
  ++input_count_;
  array.framework = framework;
  check_framework(name, array, role == Role::floats);
  return array.view;
}

const View& Frame::given_result(nb::handle out) {
  Array& array = result_->array;
  if (result_->given) return array.view;
  const Argument argument{function, "out"};
  const Framework* const framework = array.framework = framework_of(argument, out);
  if (framework == nullptr) {
    fail(ErrorCode::type, function, "out must be an array, got ", nb::inst_name(out).c_str());
  }
  result_->given = true;
  array.object = nb::borrow(out);
  if (!framework->describe(argument, array, true)) {
    result_->swapped = array.object;
    array.object = framework->adapter.attr("stand_in")(text(function, ": out").c_str(), out);
    framework->describe(argument, array, true);
  }
  // A number on the host belongs to no framework.
  if (crosses_ || inputs_[0].view.rank() > 0 || !is_on_host(inputs_[0]))
    check_framework("out", array, false);
  return array.view;
}

const View& Frame::result(nb::handle out, const Dims& shape, DType dtype, bool like_inputs) {
  Array& array = result_->array;
  if (!out.is_none()) {
    if (given_result(out).shape != shape) {
      fail(ErrorCode::value, function, "out must have shape ", shape, ", got ", array.view.shape);
    }
    return array.view;
  }
  const auto is_streamed = [](const Array& x) { return is_on_host(x) && x.view.rank() > 0; };
  const Array* const first = crosses_ ? find_input(is_streamed) : nullptr;
  const Array* like = first != nullptr ? first : &inputs_[0];
  const auto fits = [&](const Array& x) {
    return x.view.shape == shape && x.view.device == like->view.device;
  };
  bool same_order = false;
  if (const Array* const model = like_inputs ? find_input(fits) : nullptr) {
    const Dims& strides = model->view.byte_strides;
    same_order = !std::is_sorted(strides.begin(), strides.end(), std::greater()) &&
                 std::ranges::count(strides, 0) == 0;
    like = model;
  }
  array = like->framework->allocate(function, *like, shape, dtype, same_order);
  array.framework = like->framework;
  if (is_on_host(array))
    cpu::prefer_huge_pages(array.view.data, array.view.size() * size_of(dtype));
  return array.view;
}

const View& Frame::typed_result(nb::handle out, const Dims& shape, nb::handle dtype,
                                DType by_default, bool like_inputs) {
  const DType wanted = dtype.is_none() ? by_default : parse_dtype(function, dtype);
  const View& view = result(out, shape, wanted, like_inputs);
  if (view.dtype != wanted && !dtype.is_none())
    fail(ErrorCode::type, function, "out is ", view.dtype, ", but dtype is ", wanted);
  return view;
}

void* Frame::take_scratch(size_t bytes) {
  // Each allocation takes microseconds, so small ones share a block.
  constexpr size_t least_bytes = 512 << 10;
  if (bytes <= spare_.size()) return std::exchange(spare_, spare_.subspan(bytes)).data();
  const nb::gil_scoped_acquire locked;
  const size_t size = std::max(bytes, least_bytes);
  Array block = lender_->framework->allocate(function, *lender_, {static_cast<int64_t>(size)},
                                             DType::uint8, false);
  scratch_.push_back(std::move(block.object));
  if (size > bytes) spare_ = {block.view.data + bytes, size - bytes};
  return block.view.data;
}

void Frame::place(Context& context) {
  // Below this, a call on the CPU is over before anyone presses Ctrl-C.
  constexpr int64_t long_elements = int64_t{1} << 27;
  const Array* const host = crosses_ ? anchors_[0].array : nullptr;
  const Array* const on_gpu = anchors_[1].array;
  if (crosses_) {
    lender_ = on_gpu != nullptr ? on_gpu : host;
    if (host != nullptr && on_gpu != nullptr) host->framework->prepare(function, *host, context);
  }
  context.device = target_;
  if (target_ && target_->index < 0) {
    context.device->index = on_gpu != nullptr ? on_gpu->view.device.index : 0;
    if constexpr (gpu::built) {
      if (on_gpu == nullptr && target_->type == gpu::device_type)
        context.device->index = gpu::current_device(function);
    }
  }
  if (const Device there = context.device.value_or(Device{});
      on_gpu == nullptr && (there.type == DeviceType::cuda || there.type == DeviceType::rocm)) {
    const nb::object stream = lender_->framework->adapter.attr("stream_for_host")(there.index);
    context.stream = PyLong_AsVoidPtr(stream.ptr());
  }
  const Array& result = first_result_.array;
  const bool streams =
      host != nullptr && (on_gpu != nullptr || context.device.value_or(Device{}) != Device{});
  const bool is_long =
      is_on_host(result) && std::max(inputs_[0].view.size(), result.view.size()) > long_elements;
  if (nb::object scope = current_split(); scope.is_valid() || streams || is_long) {
    watch_ = std::make_unique<Watch>(std::move(scope));
    context.split = &watch_->split;
  }
}

Context Frame::make_context() {
  Context context;
  // The result's device is the call's: an input may be a single number on the host.
  lender_ = &result_->array;
  if (can_split_) place(context);
  lender_->framework->prepare(function, *lender_, context);
  if (is_on_host(*lender_) || !lender_->framework->lends_scratch()) return context;
  context.user = this;
  context.allocate = [](void* user, size_t bytes) -> void* {
    return static_cast<Frame*>(user)->take_scratch(bytes);
  };
  return context;
}

nb::object Frame::deliver(Result& result) const {
  if (!result.swapped.is_valid())
    return result.array.framework->deliver(function, result.array, result.given);
  result.swapped[nb::ellipsis()] = result.array.object;
  return result.swapped;
}

nb::object Frame::deliver() {
  if (more_results_.empty()) return deliver(first_result_);
  nb::list all;
  all.append(deliver(first_result_));
  for (Result& result : more_results_) all.append(deliver(result));
  return nb::tuple(all);
}

}  // namespace onepass::python
