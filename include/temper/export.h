// Marks the symbols that the shared library exports. Everything else is hidden.
#pragma once

#define TEMPER_API __attribute__((visibility("default")))
