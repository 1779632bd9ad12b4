// Marks the symbols that the shared library exports. Everything else is hidden.
#pragma once

// On Windows a .def file lists them, which are those of the C API. TEMPER_PLUGIN_API is for what a plugin exports.
#ifdef _WIN32
#define TEMPER_API
#define TEMPER_PLUGIN_API __declspec(dllexport)
#else
#define TEMPER_API __attribute__((visibility("default")))
#define TEMPER_PLUGIN_API TEMPER_API
#endif
