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

}  // namespace

// On a GPU, another framework's array would be ordered on another stream.
void Frame::check_framework(const char* name, const Framework* framework, const View& view) const {
  if (framework == framework_ || view.device.type == DeviceType::cpu) return;
  fail(ErrorCode::type, function, name, " is a ", name_of(framework), " array on ", view.device,
       ", but ", first_name_, " is a ", name_of(framework_), " array");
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

const View& Frame::accept(const char* name, const Array& array, const Framework* framework,
                          Role role) {
  if (input_count_++ == 0) {
    framework_ = framework;
    first_name_ = name;
    check_built(function, name, array.view.device);
    scope_.emplace(function, array.view.device);
  }
  if (framework != framework_ && role == Role::floats) {
    fail(ErrorCode::type, function, name, " is a ", name_of(framework), " array, but ", first_name_,
         " is a ", name_of(framework_), " array");
  }
  check_framework(name, framework, array.view);
  return array.view;
}

const View& Frame::given_result(nb::handle out) {
  if (given_) return result_.view;
  const Argument argument{function, "out"};
  result_framework_ = framework_of(argument, out);
  if (result_framework_ == nullptr) {
    fail(ErrorCode::type, function, "out must be an array, got ", nb::inst_name(out).c_str());
  }
  given_ = true;
  result_.object = nb::borrow(out);
  if (!result_framework_->describe(argument, result_, true)) {
    swapped_out_ = result_.object;
    result_.object =
        result_framework_->adapter.attr("stand_in")(text(function, ": out").c_str(), out);
    result_framework_->describe(argument, result_, true);
  }
  // A number on the host belongs to no framework.
  const View& first = inputs_[0].view;
  if (first.rank() > 0 || first.device.type != DeviceType::cpu)
    check_framework("out", result_framework_, result_.view);
  return result_.view;
}

const View& Frame::result(nb::handle out, const Dims& shape, DType dtype, bool like_inputs) {
  if (!out.is_none()) {
    if (given_result(out).shape != shape) {
      fail(ErrorCode::value, function, "out must have shape ", shape, ", got ", result_.view.shape);
    }
    return result_.view;
  }
  const Array* like = &inputs_[0];
  bool same_order = false;
  for (int i = 0; like_inputs && i < input_count_; ++i) {
    const View& view = inputs_[i].view;
    if (view.shape != shape || view.device != like->view.device) continue;
    same_order =
        !std::is_sorted(view.byte_strides.begin(), view.byte_strides.end(), std::greater()) &&
        std::ranges::count(view.byte_strides, 0) == 0;
    like = &inputs_[i];
    break;
  }
  result_framework_ = framework_;
  result_ = framework_->allocate(function, *like, shape, dtype, same_order);
  if (result_.view.device.type == DeviceType::cpu) {
    cpu::prefer_huge_pages(result_.view.data, result_.view.size() * size_of(dtype));
  }
  return result_.view;
}

const View& Frame::typed_result(nb::handle out, const Dims& shape, nb::handle dtype,
                                DType by_default, bool like_inputs) {
  const DType wanted = dtype.is_none() ? by_default : parse_dtype(function, dtype);
  if (result(out, shape, wanted, like_inputs).dtype != wanted && !dtype.is_none()) {
    fail(ErrorCode::type, function, "out is ", result_.view.dtype, ", but dtype is ", wanted);
  }
  return result_.view;
}

void* Frame::take_scratch(size_t bytes) {
  // Each allocation takes microseconds, so small ones share a block.
  constexpr size_t least_bytes = 512 << 10;
  if (bytes <= spare_.size()) return std::exchange(spare_, spare_.subspan(bytes)).data();
  const nb::gil_scoped_acquire locked;
  const size_t size = std::max(bytes, least_bytes);
  Array block = result_framework_->allocate(function, result_, {static_cast<int64_t>(size)},
                                            DType::uint8, false);
  scratch_.push_back(std::move(block.object));
  if (size > bytes) spare_ = {block.view.data + bytes, size - bytes};
  return block.view.data;
}

Context Frame::make_context() {
  Context context;
  // The result's device is the call's: an input may be a single number on the host.
  result_framework_->prepare(function, result_, context);
  if (result_.view.device.type == DeviceType::cpu || !result_framework_->lends_scratch())
    return context;
  context.user = this;
  context.allocate = [](void* user, size_t bytes) -> void* {
    return static_cast<Frame*>(user)->take_scratch(bytes);
  };
  return context;
}

nb::object Frame::deliver() {
  if (!swapped_out_.is_valid()) return result_framework_->deliver(function, result_, given_);
  swapped_out_[nb::ellipsis()] = result_.object;
  return swapped_out_;
}

}  // namespace onepass::python
