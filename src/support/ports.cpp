#include "support/ports.h"

#include <algorithm>
#include <numeric>

#include "support/boundary.h"
#include "support/dtype.h"

namespace temper {

std::string names_of(const std::vector<TensorInfo>& ports) {
  std::vector<std::string> names;
  for (const TensorInfo& port : ports) names.push_back(quote(port.name));
  return names.empty() ? "none" : join(names, ", ");
}

const TensorInfo& port_named(const std::vector<TensorInfo>& ports, std::string_view name, std::string_view role) {
  for (const TensorInfo& port : ports)
    if (port.name == name) return port;
  fail(Code::kInvalidArgument, "the engine has no {} named {}; it has {}", role, quote(name), names_of(ports));
}

std::string shape_text(const TensorInfo& port) {
  std::vector<std::string> dims;
  for (size_t axis = 0; axis < port.shape.size(); ++axis)
    dims.push_back(port.shape[axis] < 0 ? printable(port.dim_names.at(axis)) : text("{}", port.shape[axis]));
  return bracketed(dims);
}

std::string type_text(const TensorInfo& port) { return text("{}{}", port.dtype, shape_text(port)); }

std::string range_text(const Range& range) {
  return range == Range(range.opt) ? text("{}", range.opt) : text("{}:{}:{}", range.min, range.opt, range.max);
}

std::vector<int> memory_order(Layout layout, int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (layout == Layout::kChannelsLast && rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace temper
