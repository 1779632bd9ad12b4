#include "network.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "strings.h"
#include "temper/network.h"

namespace temper::python {
namespace {

namespace nb = nanobind;
using Names = std::vector<std::string>;

/// The result refers to the subgraphs in `given`.
Network::Attributes attributes_of(const nb::dict& given) {
  using Plain =
      std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>, Names, Tensor>;
  Network::Attributes attributes;
  for (const auto& [name, value] : given) {
    Network::Attribute& attribute = attributes[nb::cast<std::string>(name)];
    if (nb::isinstance<Network>(value)) {
      attribute = std::cref(nb::cast<const Network&>(value));
    } else {
      std::visit([&](const auto& plain) { attribute = plain; }, nb::cast<Plain>(value));
    }
  }
  return attributes;
}

std::string add(Network& network, const std::string& op, const Names& inputs, const nb::dict& attributes,
                const std::string& name) {
  return network.add(op, inputs, attributes_of(attributes), name);
}

Names add_multiple(Network& network, int count, const std::string& op, const Names& inputs, const nb::dict& attributes,
                   const std::string& name) {
  return network.add_multiple(count, op, inputs, attributes_of(attributes), name);
}

/// Raises the error, which the package catches again: that gives it the translation of every other.
void require_addable(const Network& network, const std::string& op, const Names& inputs, const nb::dict& attributes,
                     int result_count) {
  if (const std::optional<Error> fault = network.check(op, inputs, attributes_of(attributes), result_count))
    throw Error(*fault);
}

nb::bytes serialize(const Network& network) {
  const std::vector<std::byte> bytes = network.serialize();
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

void bind_network(nb::module_& module) {
  nb::class_<Network>(module, "Network")
      .def(nb::init<int>())
      .def("input", &Network::input)
      .def("weight", &Network::weight)
      .def("add", add)
      .def("add_multiple", add_multiple)
      .def("mark_output", &Network::mark_output)
      .def("info", &Network::info)
      .def("subgraph", &Network::subgraph)
      .def_static("supports", &Network::supports)
      .def("require_addable", require_addable)
      .def_static("plugins", &Network::plugins)
      .def("serialize", serialize);
}

}  // namespace temper::python
