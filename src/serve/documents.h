// The JSON documents that describe a server and its models, in the forms that Triton's clients read.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "serve/model_set.h"

namespace temper::serve {

std::string server_metadata();
std::string model_metadata(const Signature& signature);
std::string model_config(const Instance& instance, const ModelOptions& options);
std::string repository_index(const std::map<std::string, ModelState>& states);
std::string model_statistics(const std::map<std::string, Counters>& models);

/// In quotes. Bytes that are not UTF-8 are replaced.
std::string json_string(std::string_view string);

}  // namespace temper::serve
