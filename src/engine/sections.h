// The bytes of the interface section and of a plan section.
#pragma once

#include <string>
#include <string_view>

#include "engine/engine_file.h"
#include "ir/text.h"

namespace temper {

std::string encode_interface(const Interface& interface);
/// Also checks that it describes `portable`.
Interface decode_interface(std::string_view bytes, const Graph& portable);

std::string encode_states(const States& states);
States decode_states(std::string_view bytes, const Graph& portable);

std::string encode_overflow(const OverflowPolicy& policy);
OverflowPolicy decode_overflow(std::string_view bytes);

std::string encode_refit(const RefitSource& source, const PrintOptions& print);
RefitSource decode_refit(std::string_view bytes, const LoadWeight& load_weight);

std::string encode_plan(const StoredPlan& stored, const PrintOptions& print);
/// Also checks that it is a plan for `contents`.
StoredPlan decode_plan(std::string_view bytes, const LoadWeight& load_weight, const EngineContents& contents);

}  // namespace temper
