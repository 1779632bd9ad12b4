// Nothing in a model is ignored. A field or an input that its layer's importer did not read is an error, unless the
// format lists it as having no effect on inference, or the user waives it with the correction `LAYER.FIELD=ignore`.
#pragma once

#include <functional>
#include <span>

#include "import/layers/layer.h"

namespace temper {

/// Fields that may go unread. Both lists are separated by spaces, and a name that ends in `*` stands for all that start
/// so.
struct NoEffect {
  std::string_view types;
  std::string_view fields;
};

bool is_listed(std::span<const NoEffect> list, std::string_view type, std::string_view field);

/// What an input is called in those lists and in a waiver: `input2`.
std::string input_field(int index);

/// What one model leaves unread, so that one error names it all.
class Unread {
 public:
  explicit Unread(const ImportOptions& options);
  /// For a layer that is being added to a network, whose author can just leave the field out.
  Unread() = default;

  /// `description` is how the model's format would name the field, such as `attribute "axis"`.
  void add(const std::string& layer, const std::string& type, const std::string& field, std::string description);
  /// Adds what the function of a layer has left unread.
  void add(const Layer& layer, const std::string& type, const std::function<bool(std::string_view)>& has_no_effect);

  /// Runs `import`, and then throws `kUnsupported` if anything was added and not waived. An error of `import` gets that
  /// as a note, since it may be the cause.
  void report_after(const std::function<void()>& import) const;

 private:
  struct Finding {
    std::string description;
    std::set<std::string> layers;
  };

  std::string summary() const;
  void require_waivers_used() const;

  std::map<std::string, bool> is_waiver_used_;  // By `LAYER.FIELD`.
  bool takes_waivers_ = false;
  bool imports_whole_model_ = true;
  std::map<std::pair<std::string, std::string>, Finding> findings_;  // By type and field.
};

}  // namespace temper
