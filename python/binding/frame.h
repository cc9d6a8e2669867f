// One call from Python: turns its arguments into views, makes its results and runs it.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "core/threads.h"
#include "framework.h"
#include "gpu/gpu.h"
#include "splitting.h"

namespace onepass::python {

enum class Role : uint8_t { floats, indices, bytes };

class Frame {
 public:
  explicit Frame(const char* function) : function(function) {}
  // For a function that can be split. With a `device`, or if it `crosses` anyway, its arrays may
  // lie both on the host and on a GPU, in one framework for each.
  Frame(const char* function, nb::handle device, bool crosses = false);

  // The first input decides the framework and the device of the result. Lists become arrays of that
  // framework, and integers become `integers_as` or the framework's default float.
  const View& input(const char* name, nb::handle object, Role role = Role::floats,
                    std::optional<DType> integers_as = std::nullopt);
  // Takes the object as the first input only if it is an array of floats that needs no conversion,
  // and is more than a single number on the host.
  const View* try_leading(const char* name, nb::handle object);

  // Whether one of the first two inputs is `object` itself, and no copy made from it.
  [[nodiscard]] bool is_unconverted(int input, nb::handle object) const {
    return inputs_[input].object.is(object);
  }

  // `out` if that is not None, else a new array: on the host, if an input is. With `like_inputs`, a
  // new one takes the axis order of the first input that has its shape.
  const View& result(nb::handle out, const Dims& shape, DType dtype, bool like_inputs = false);
  // The same, with a `dtype` argument that may be None, and must agree with `out` otherwise.
  const View& typed_result(nb::handle out, const Dims& shape, nb::handle dtype, DType by_default,
                           bool like_inputs = false);
  const View& given_result(nb::handle out);
  // Turns those three to a further result. The call then returns a tuple.
  void next_result() { result_ = &more_results_.emplace_back(); }
  // Another new array, for a framework whose arrays can be written.
  Array extra_result(const Dims& shape, DType dtype) {
    return inputs_[0].framework->allocate(function, inputs_[0], shape, dtype, false);
  }

  // Calls work(context), and returns the result. Other Python threads run meanwhile if the work is
  // long, or if it `waits` for a GPU.
  template <class Work>
  nb::object run(const Work& work, bool waits = false) {
    const View& first = inputs_[0].view;
    const bool is_long = std::max(first.size(), result_->array.view.size()) >= elements_per_task;
    return perform(work, first.device.type == DeviceType::cpu ? is_long : waits);
  }
  // The same for a list of arrays, whose first says nothing of the time. Other threads always run.
  template <class Work>
  nb::object run_unlocked(const Work& work) {
    return perform(work, true);
  }

  const char* const function;

 private:
  struct Result {
    Array array;
    bool given = false;
    nb::object swapped;  // An `out` in the other byte order, for which `array` stands in.
  };

  template <class Work>
  nb::object perform(const Work& work, bool unlocks) {
    const Context context = make_context();
    if (unlocks || watch_ != nullptr) {
      const nb::gil_scoped_release unlocked;
      work(context);
    } else {
      work(context);
    }
    return deliver();
  }

  template <class Test>
  const Array* find_input(const Test& test) const;
  const View& accept(const char* name, Array& array, const Framework* framework, Role role);
  void check_framework(const char* name, const Array& array, bool strictly);
  void* take_scratch(size_t bytes);
  Context make_context();
  void place(Context& context);
  nb::object deliver(Result& result) const;
  nb::object deliver();

  bool can_split_ = false;
  bool crosses_ = false;
  std::optional<Device> target_;
  std::optional<gpu::DeviceScope> scope_;
  int input_count_ = 0;
  Array inputs_[2];
  std::list<Array> more_inputs_;
  Result first_result_;
  std::list<Result> more_results_;
  Result* result_ = &first_result_;
  // The first array on the host and on a GPU, or else the first of all, with their names.
  struct Anchor {
    const Array* array = nullptr;
    const char* name = nullptr;
  } anchors_[2];
  const Array* lender_ = nullptr;  // Of the stream and the scratch.
  std::unique_ptr<Watch> watch_;
  std::vector<nb::object> scratch_;
  std::span<std::byte> spare_;  // What is left of the last small block of it.
};

}  // namespace onepass::python
