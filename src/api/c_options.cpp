#include <algorithm>

#include "api/c_handles.h"
#include "temper/option_list.h"

namespace temper::c_api {
namespace {

bool has_option(const std::vector<OptionInfo>& list, std::string_view name) {
  return std::ranges::any_of(list,
                             [&](const OptionInfo& option) { return name == option.name || name == option.flag; });
}

std::vector<temper_option_info> all_options() {
  std::vector<temper_option_info> all;
  for (const std::vector<OptionInfo>* list : {&build_option_list(), &load_option_list()}) {
    for (const OptionInfo& option : *list) {
      const bool is_for_build = has_option(build_option_list(), option.name);
      if (is_for_build && list != &build_option_list()) continue;
      all.push_back({option.name.c_str(), option.form.c_str(), option.default_value.c_str(), option.help.c_str(),
                     is_for_build, has_option(load_option_list(), option.name)});
    }
  }
  return all;
}

}  // namespace
}  // namespace temper::c_api

using namespace temper;
using namespace temper::c_api;

const temper_option_info* temper_option_list(size_t* count) {
  std::span<const temper_option_info> list;
  status_of([&] {
    static const std::vector<temper_option_info> all = all_options();
    list = all;
  });
  if (count != nullptr) *count = list.size();
  return list.data();
}

temper_status temper_options_create(temper_options** options) {
  return create(options, [] { return temper_options(); });
}

void temper_options_release(temper_options* options) { delete options; }

temper_status temper_options_set(temper_options* options, const char* name, const char* value) {
  return status_of([&] {
    temper_options& both = *required(options, "the options");
    const std::string_view option = required(name, "the option's name");
    const std::string_view plain_name = option.substr(0, option.find('['));
    required(value, "the option's value");
    const bool is_for_load = has_option(load_option_list(), plain_name);
    const bool is_for_build = !is_for_load || has_option(build_option_list(), plain_name);
    if (is_for_build) set_option(both.build, option, value);
    if (is_for_load) set_option(both.load, option, value);
    if (!is_for_build) both.not_for_build = option;
    if (!is_for_load) both.not_for_load = option;
  });
}

temper_status temper_options_add_sample(temper_options* options, const temper_tensor* inputs, size_t count) {
  return status_of([&] {
    required(options, "the options");
    TensorMap sample = views_of(inputs, count, Location());
    for (auto& [name, tensor] : sample) tensor = Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.dense().data());
    options->samples.push_back(std::move(sample));
    options->build.calibration = [options](const std::vector<TensorInfo>& /*inputs*/) { return options->samples; };
    options->not_for_load = "calibration";
  });
}

temper_status temper_options_set_progress(temper_options* options,
                                          int32_t (*callback)(const char*, int32_t, int32_t, void*), void* user) {
  const auto forward = [=](std::string_view stage, int done, int total) {
    return callback(std::string(stage).c_str(), done, total, user) != 0;
  };
  return status_of(
      [&] { required(options, "the options")->build.progress = callback != nullptr ? forward : ProgressCallback(); });
}

temper_status temper_options_set_timing_cache(temper_options* options, const void* bytes, size_t size) {
  return status_of([&] {
    const char* const content = size == 0 ? "" : static_cast<const char*>(required(bytes, "the cache's content"));
    required(options, "the options")->build.timing_cache_content = std::make_shared<std::string>(content, size);
  });
}

const void* temper_options_timing_cache(const temper_options* options, size_t* size) {
  const std::string* const content = options != nullptr ? options->build.timing_cache_content.get() : nullptr;
  if (size != nullptr) *size = content != nullptr ? content->size() : 0;
  return content != nullptr ? content->data() : nullptr;
}
