// Reading a request's JSON with memory proportional to its size. A tree of a tensor's numbers would be many times
// larger than their text, so the text is read twice: for all but the elements, and then for those, straight into
// tensors. NaN, Infinity and -Infinity are numbers. Faults throw `kInvalidArgument`.
#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <variant>

namespace temper::serve {

inline constexpr int kMaxJsonDepth = 64;
/// Not counting the elements of tensors.
inline constexpr int kMaxJsonValues = 1 << 16;

/// An array that is the member "data" of an object.
struct DataArray {
  size_t number = 0;  ///< They are counted from 0, in the order of the text.
  std::int64_t element_count = 0;
  size_t depth = 0;  ///< 1 if it is flat.
};

/// The tree, with a placeholder array for each `DataArray`.
nlohmann::json read_outline(std::string_view json);
DataArray data_array(const nlohmann::json& placeholder);

/// An integer is unsigned only if it is too large to be signed. A string lasts as long as the call that gets it.
using Element = std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double, std::string_view>;

/// For a text whose outline has been read: gives each element of each `DataArray`, in order.
void read_elements(std::string_view json, const std::function<void(size_t array_number, const Element&)>& take);

}  // namespace temper::serve
