#include "compiler/named_options.h"

#include <algorithm>

#include "compiler/option_entries.h"
#include "support/boundary.h"
#include "support/values.h"

namespace temper {
namespace {

using OptionKind = OptionInfo::Kind;

/// A value, and what its name says besides the option: `profiles[PROFILE].NAME[KEY]`.
struct Assignment {
  const OptionInfo* option = nullptr;
  std::optional<std::size_t> profile;
  std::optional<std::string_view> key;
  std::string_view value;
};

std::string replaced(std::string_view name, char from, char to) {
  std::string result(name);
  std::ranges::replace(result, from, to);
  return result;
}

// ---- Reading values. Nothing is stored until all of a value has been read.

/// The position of `value` among the words of `form`. A last N stands for a number, and `_` may stand for `-`.
std::size_t choice_in(std::string_view form, std::string_view value) {
  const std::vector<std::string> words = split(form, '|');
  const auto found = std::ranges::find_if(words, [&](std::string_view word) {
    if (!word.ends_with('N')) return word == replaced(value, '_', '-');
    word.remove_suffix(1);
    return value.starts_with(word) && value.size() > word.size() &&
           value.find_first_not_of("0123456789", word.size()) == std::string_view::npos;
  });
  if (found == words.end())
    refuse_value("it is {}, but must be {} {}", quote(value), words.size() > 1 ? "one of" : "of the form",
                 join(words, ", "));
  return found - words.begin();
}

bool has_choices(std::string_view form) {
  return !form.empty() && form.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_:|") >= form.size() - 1 &&
         form != "N";
}

/// Names may hold a `=`, and so may free text.
std::pair<std::string, std::string> key_and_value(const Assignment& given) {
  if (given.key) return {std::string(*given.key), std::string(given.value)};
  const std::size_t first = given.value.find('=');
  if (given.option->form.ends_with("=TEXT") && first != std::string_view::npos)
    return {std::string(given.value.substr(0, first)), std::string(given.value.substr(first + 1))};
  return split_assignment(given.value);
}

void read_option(bool& target, const Assignment& given) {
  target = choice_in("false|true|0|1|False|True", given.value) % 2 == 1;  // The last two are Python's.
}

void read_option(std::string& target, const Assignment& given) {
  if (has_choices(given.option->form)) choice_in(given.option->form, given.value);
  target = given.value;
}

void read_option(std::filesystem::path& target, const Assignment& given) { target = given.value; }

void read_option(int& target, const Assignment& given) {
  if (has_choices(given.option->form)) choice_in(given.option->form, given.value);
  target = parse_count(given.value);
}

void read_option(std::int64_t& target, const Assignment& given) {
  target = given.option->form == "SIZE" ? parse_bytes(given.value) : parse_size(given.value);
}

void read_option(double& target, const Assignment& given) {
  const double number = parse_any_number(given.value);
  const std::string subject = replaced(given.option->name, '_', ' ');
  if (given.option->form == "SECONDS" && !(number >= 0))
    refuse_value("the {} is {} s, but must be zero or more", subject, number);
  if (given.option->form == "ERROR" && !(number > 0))
    refuse_value("the {} is {}, but must be above zero", subject, number);
  target = number;
}

template <class Enum>
  requires std::is_enum_v<Enum>
void read_option(Enum& target, const Assignment& given) {
  target = static_cast<Enum>(choice_in(join(value_names(target), "|"), given.value));
}

void read_option(HeightAndWidth& target, const Assignment& given) {
  const std::vector<Range> sides = parse_shape(given.value);
  if (sides.size() != 2) refuse_value("{} is not of the form HxW", quote(given.value));
  target = {sides[0], sides[1]};
}

void read_option(std::vector<std::string>& target, const Assignment& given) { target.emplace_back(given.value); }

void read_option(std::set<std::string>& target, const Assignment& given) {
  for (std::string& word : split(given.value, ',')) target.insert(std::move(word));
}

void read_option(std::vector<double>& target, const Assignment& given) {
  std::vector<double> all = target;
  for (const std::string& number : split(given.value, ',')) all.push_back(parse_any_number(number));
  target = std::move(all);
}

void read_option(StringMap& target, const Assignment& given) {
  const auto [key, value] = key_and_value(given);
  target[key] = value;
}

void read_option(std::vector<LayerPrecision>& target, const Assignment& given) {
  const auto [pattern, name] = key_and_value(given);
  if (name == "tf32") refuse_value("TF32 is for a whole engine, so it cannot be set for {}", quote(pattern));
  LayerPrecision layers{pattern};
  read_option(layers.precision, {.option = given.option, .value = name});
  target.push_back(std::move(layers));
}

Profile& profile_at(std::vector<Profile>& profiles, std::size_t index) {
  if (index >= profiles.size()) profiles.resize(index + 1);
  return profiles[index];
}

void read_option(std::vector<Profile>& target, const Assignment& given) {
  const auto [name, sizes] = key_and_value(given);
  if (given.option->name == "dims") {
    const Range range = parse_range(sizes);
    profile_at(target, given.profile.value_or(0)).dims[name] = range;
  } else {
    std::vector<Range> shape = parse_shape(sizes);
    profile_at(target, given.profile.value_or(0)).shapes[name] = std::move(shape);
  }
}

template <class T>
void read_option(std::optional<T>& target, const Assignment& given) {
  T value{};
  read_option(value, given);
  target = std::move(value);
}

// ---- Describing options

/// The kind, the form and the default that suit the type.
template <class T>
OptionInfo info_for(const T& initial) {
  if constexpr (requires { initial.has_value(); }) {
    OptionInfo info = info_for(typename T::value_type{});
    info.default_value.clear();
    return info;
  } else if constexpr (std::is_same_v<T, bool>) {
    return {.kind = OptionKind::kSwitch, .form = "true|false", .default_value = text("{}", initial)};
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = value_names(initial);
    return {.form = join(names, "|"), .default_value = std::string(names.at(static_cast<std::size_t>(initial)))};
  } else if constexpr (std::is_arithmetic_v<T>) {
    return {.form = std::is_integral_v<T> ? "N" : "NUMBER", .default_value = initial == 0 ? "" : text("{}", initial)};
  } else if constexpr (std::is_same_v<T, std::string>) {
    return {.form = "TEXT", .default_value = initial};
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return {.form = "FILE"};
  } else if constexpr (std::is_same_v<T, HeightAndWidth>) {
    return {.form = "HxW"};
  } else if constexpr (std::is_same_v<T, StringMap> || std::is_same_v<T, std::vector<LayerPrecision>>) {
    return {.kind = OptionKind::kMap, .form = "KEY=VALUE"};
  } else {
    return {.kind = OptionKind::kList, .form = info_for(typename T::value_type{}).form};
  }
}

std::string_view without_unit(std::string_view member) {
  for (const std::string_view unit : {"_bytes", "_seconds"})
    if (member.ends_with(unit)) member.remove_suffix(unit.size());
  return member;
}

OptionInfo with_details(OptionInfo info, const OptionEntry& entry) {
  info.name = entry.name.value_or(without_unit(entry.member));
  const std::string usual_flag = (info.default_value == "true" ? "--no-" : "--") + replaced(info.name, '_', '-');
  info.flag = entry.flag.value_or(usual_flag);
  if (!entry.form.empty()) info.form = entry.form;
  info.effect = entry.effect;
  info.help = entry.help;
  info.needs = entry.needs;
  return info;
}

template <class Options>
struct NamedOption {
  OptionInfo info;
  std::function<void(Options&, const Assignment&)> set;
};

template <class Options>
const std::vector<NamedOption<Options>>& named_options();

/// Each option of a struct such as `Detection` switches that on. On the command line the first one does.
template <class Options, class Part>
void add_parts(std::vector<NamedOption<Options>>& all, const OptionEntry& entry,
               std::optional<Part> Options::* member) {
  for (const NamedOption<Part>& part : named_options<Part>()) {
    OptionInfo info = part.info;
    info.name = text("{}.{}", entry.member, info.name);
    info.group = entry.help;
    if (const std::string& first = named_options<Part>().front().info.flag; first != info.flag) info.needs = first;
    all.push_back({std::move(info), [member, &part](Options& options, const Assignment& given) {
                     Part whole = (options.*member).value_or(Part());
                     part.set(whole, given);
                     options.*member = std::move(whole);
                   }});
  }
}

template <class Options, class T>
void add_named_option(std::vector<NamedOption<Options>>& all, const OptionEntry& entry, T Options::* member) {
  if constexpr (std::is_same_v<T, std::optional<Preprocessing>> || std::is_same_v<T, std::optional<Detection>>) {
    add_parts(all, entry, member);
  } else if constexpr (!kIsCallbackOrPointer<T>) {
    const auto set = [member](Options& options, const Assignment& given) { read_option(options.*member, given); };
    if constexpr (std::is_same_v<T, std::vector<Profile>>) {
      const auto add = [&](const char* name, const char* flag, const char* form, const char* help) {
        all.push_back({{name, OptionKind::kMap, entry.effect, form, "", help, flag}, set});
      };
      add("shapes", "--shape", "NAME=1x3x224x224", "An input's shape; a size may be MIN:OPT:MAX");
      add("dims", "--dim", "NAME=1:8:32", "The size or MIN:OPT:MAX of a named dimension");
    } else if (entry.name != "") {
      all.push_back({with_details(info_for(Options().*member), entry), set});
    }
  }
}

template <class Options>
const std::vector<NamedOption<Options>>& named_options() {
  static const std::vector<NamedOption<Options>> all = [] {
    std::vector<NamedOption<Options>> list;
    for_each_option<Options>([&](const OptionEntry& entry, auto member) { add_named_option(list, entry, member); });
    return list;
  }();
  return all;
}

/// Moves a profile's number and a key from the name to `given`, and returns the rest.
std::string_view take_subscripts(std::string_view name, Assignment& given) {
  constexpr std::string_view kProfiles = "profiles[";
  constexpr int kMostProfiles = 1 << 16;
  if (const std::size_t end = name.find(']'); name.starts_with(kProfiles) && end != std::string_view::npos) {
    given.profile = parse_size(name.substr(kProfiles.size(), end - kProfiles.size()));
    if (*given.profile >= kMostProfiles) refuse_value("there may be at most {} profiles", kMostProfiles);
    name.remove_prefix(end + (name.substr(end).starts_with("].") ? 2 : 1));
  }
  const std::size_t bracket = name.find('[');
  if (bracket == std::string_view::npos || !name.ends_with(']')) return name;
  given.key = name.substr(bracket + 1, name.size() - bracket - 2);
  return name.substr(0, bracket);
}

template <class Options>
void assign_option(Options& options, std::string_view whole_name, std::string_view value) {
  constexpr bool kIsBuild = std::is_same_v<Options, BuildOptions>;
  Assignment given{.value = value};
  const std::string_view name = take_subscripts(whole_name, given);
  if constexpr (kIsBuild) {
    // A profile that leaves all sizes as the model has them.
    if (given.profile && name.empty() && !given.key && value.empty())
      return void(profile_at(options.profiles, *given.profile));
  }
  const std::vector<NamedOption<Options>>& all = named_options<Options>();
  const auto found = std::ranges::find_if(all, [&](const NamedOption<Options>& option) {
    return option.info.name == name || (!name.empty() && option.info.flag == name);
  });
  if (found == all.end()) {
    std::vector<std::string> names;
    for (const NamedOption<Options>& option : all) names.push_back(option.info.name);
    refuse_value("a {} has no such option\nnote: it has {}", kIsBuild ? "build" : "load", join(names, ", "));
  }
  const OptionInfo& option = *(given.option = &found->info);
  if (given.key && option.kind != OptionKind::kMap) refuse_value("this option takes no key");
  if (given.profile && option.name != "shapes" && option.name != "dims")
    refuse_value("a profile has only shapes and dims");
  found->set(options, given);
  if constexpr (kIsBuild) {
    if (option.name == "timing_cache") options.use_timing_cache = value != "none";
  }
}

}  // namespace

template <class Options>
std::vector<OptionInfo> describe_options() {
  std::vector<OptionInfo> infos;
  for (const NamedOption<Options>& option : named_options<Options>()) infos.push_back(option.info);
  return infos;
}

template <class Options>
void set_named_option(Options& options, std::string_view name, std::string_view value) {
  at_place([&] { return printable(name); }, [&] { assign_option(options, name, value); });
}

template std::vector<OptionInfo> describe_options<BuildOptions>();
template std::vector<OptionInfo> describe_options<LoadOptions>();
template void set_named_option(BuildOptions&, std::string_view, std::string_view);
template void set_named_option(LoadOptions&, std::string_view, std::string_view);

}  // namespace temper
