// A plugin's fields with storage of their own, and lists of strings as bytes.
#pragma once

#include "temper/network.h"
#include "tensorrt/common.h"

namespace temper::tensorrt {

class FieldList {
 public:
  FieldList() = default;
  /// Copies the values. The collection may be null.
  explicit FieldList(const PluginFieldCollection* fields);
  static FieldList parse(std::string_view bytes);

  /// Converts the value to the type that the creator declares for the field.
  void add(const PluginField& declared, const Network::Attribute& value);

  /// It is valid until this changes.
  const PluginFieldCollection* collection();
  Network::Attributes attributes() const;
  std::string serialize() const;

 private:
  struct Field {
    std::string name;
    PluginFieldType type;
    int32_t length;
    std::string bytes;
  };

  std::vector<Field> fields_;
  std::vector<PluginField> views_;
  PluginFieldCollection collection_;
};

/// Those that have a name.
std::vector<PluginField> declared_fields(IPluginCreatorInterface& creator);
bool holds_reals(PluginFieldType type);
bool holds_text(PluginFieldType type);

std::string pack(const std::vector<std::string>& parts);
/// Throws `kDamagedEngine` if the bytes are not from `pack`.
std::vector<std::string> unpack(std::string_view bytes);
int64_t parse_count(std::string_view digits);

}  // namespace temper::tensorrt
