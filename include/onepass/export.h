/* Marks what the shared library exports. */
#pragma once

#define ONEPASS_API __attribute__((visibility("default")))
