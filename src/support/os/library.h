// Dynamic libraries. One that is loaded stays for the rest of the process.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace temper::os {

enum class Binding : bool { kLazy, kNow };

/// The file at `path`, even if that is a bare name. Null on failure, with the loader's complaint in `failure`.
void* load_library(const std::filesystem::path& path, Binding binding, std::string& failure);

/// The library of this file name in the loader's own places, or null. On Windows those are the program's folder,
/// System32 and the absolute folders of `PATH`, and never the current folder.
void* find_library(const std::string& name);

/// Null unless the process has loaded a library of this file name.
void* find_loaded_library(const std::string& name);

/// Null if there is no such symbol.
void* find_symbol(void* library, const char* name);

/// Empty if it is unknown.
std::filesystem::path path_of_library(void* library);

/// The library or the program that this code is part of.
std::filesystem::path path_of_temper();

std::vector<std::filesystem::path> loaded_libraries();

/// Where `find_library` looks.
std::vector<std::filesystem::path> loader_folders();

}  // namespace temper::os
