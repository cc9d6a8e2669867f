// The whole C++ API.
#pragma once

#include "onepass/elementwise.hpp"
#include "onepass/fuse.hpp"
#include "onepass/logsumexp.hpp"
#include "onepass/runtime.hpp"
#include "onepass/signs.hpp"
#include "onepass/sparse.hpp"
#include "onepass/split.hpp"
#include "onepass/update.hpp"
