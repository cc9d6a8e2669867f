// Arguments that are no arrays. The functions check them, so that messages can name them.
#pragma once

#include "framework.h"

namespace onepass::python {

inline auto required(const char* name) { return nb::arg(name).none(); }
inline auto optional(const char* name) { return nb::arg(name) = nb::none(); }

[[noreturn]] void reject_type(Argument argument, const char* wanted, nb::handle object);
bool parse_flag(Argument argument, nb::handle object);
int64_t parse_integer(Argument argument, nb::handle object);
std::optional<int64_t> parse_count(Argument argument, nb::handle object);
Dims parse_dims(Argument argument, nb::handle object);
// Python's and NumPy's scalars. Arrays are none, whatever their size.
std::optional<double> as_number(Argument argument, nb::handle object);
double parse_number(Argument argument, nb::handle object);

// Parts of the module, in files of their own.
void define_elementwise(nb::module_& m);
void define_logsumexp(nb::module_& m);
void define_signs(nb::module_& m);
void define_sparse(nb::module_& m);
void define_update(nb::module_& m);

}  // namespace onepass::python
