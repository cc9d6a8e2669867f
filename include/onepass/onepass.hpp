// The whole C++ API.
#pragma once

#include "onepass/elementwise.hpp"
#include "onepass/logsumexp.hpp"
#include "onepass/runtime.hpp"
#include "onepass/signs.hpp"
#include "onepass/sparse.hpp"
#include "onepass/update.hpp"
