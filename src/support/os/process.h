// This process: its arguments, its environment, its limits and its folders.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace temper::os {

/// For `main`, which passes its own. Returns the arguments in UTF-8, with the program's name first, and with wildcards
/// expanded where no shell does that. From now on the standard streams carry bytes unchanged, and a limit on the size
/// of files is an error like any other.
std::vector<std::string> start_program(int argc, char** argv);

/// Empty if it is unknown.
std::filesystem::path path_of_program();

/// Empty unless the variable is set, and the process runs with its user's own privileges.
std::string text_in_environment(const char* variable);

/// Nothing unless the variable holds an absolute path, and the process runs with its user's own privileges.
std::optional<std::filesystem::path> path_in_environment(const char* variable);

/// The user's, in which each program has a folder.
std::optional<std::filesystem::path> cache_folder();

/// For temporary files that may be larger than memory. `TMPDIR` chooses it.
std::filesystem::path scratch_folder();

/// For a server, each of whose connections is an open file. Call it before any thread starts.
void raise_open_file_limit();

}  // namespace temper::os
