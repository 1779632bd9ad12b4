#include "plan/timing_cache.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "plan/planner.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/os/process.h"

namespace temper {
namespace {

constexpr std::string_view kHeader = "temper timing cache 1";
constexpr size_t kFieldsPerTrial = 4;

std::vector<std::string_view> split_fields(std::string_view line) {
  std::vector<std::string_view> fields;
  for (size_t tab = 0; (tab = line.find('\t')) != std::string_view::npos; line.remove_prefix(tab + 1))
    fields.push_back(line.substr(0, tab));
  fields.push_back(line);
  return fields;
}

template <class Number>
bool parse(std::string_view field, Number& number) {
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), number);
  return error == std::errc() && end == field.data() + field.size();
}

std::optional<std::pair<std::uint64_t, std::vector<Trial>>> parse_line(std::string_view line) {
  const std::vector<std::string_view> fields = split_fields(line);
  std::uint64_t checksum = 0;
  std::uint64_t key = 0;
  if (fields.size() % kFieldsPerTrial != 2 || !parse(fields[0], checksum) || !parse(fields[1], key))
    return std::nullopt;
  if (checksum != hash_text(line.substr(fields[0].size() + 1))) return std::nullopt;
  std::vector<Trial> trials;
  for (size_t i = 2; i < fields.size(); i += kFieldsPerTrial) {
    trials.push_back({std::string(fields[i]), std::string(fields[i + 1]), 0, std::string(fields[i + 3])});
    if (!parse(fields[i + 2], trials.back().time_us)) return std::nullopt;
  }
  return std::pair(key, std::move(trials));
}

}  // namespace

TimingCache::TimingCache(std::optional<std::filesystem::path> path, std::string* content)
    : path_(content != nullptr ? "in memory" : std::move(path)), content_(content) {
  if (content_ != nullptr) {
    read(std::istringstream(*content_));
  } else if (path_ && (os::is_regular_file(*path_) || os::status_of(*path_).kind == os::FileKind::kPipe)) {
    try {
      const ByteSource file(*path_);
      const std::string start = file.read(0, std::min<std::uint64_t>(file.size(), kHeader.size()));
      read(std::istringstream(start == kHeader ? file.read(0, file.size()) : start));
    } catch (const Error& error) {
      if (error.code() != Code::kFile) throw;
      give_up(error.what());
    }
  }
}

void TimingCache::read(std::istream&& file) {
  std::string start(kHeader.size(), '\0');
  file.read(start.data(), std::ssize(start));
  if (file.gcount() == 0) return;
  // It may be a file that the user wants, named by mistake, so it is left as it is.
  if (start != kHeader || (file.peek() != '\n' && file.peek() != '\r'))
    return give_up("it is damaged, or not a timing cache of this release");

  int damaged_lines = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.ends_with(kHeader)) line.resize(line.size() - kHeader.size());  // Two caches were concatenated here.
    if (line.empty()) continue;
    if (auto entry = parse_line(line)) {
      const std::vector<Trial>* known = find(entry->first);
      if (known == nullptr ||
          std::ranges::count_if(entry->second, was_tried) > std::ranges::count_if(*known, was_tried))
        entries_[entry->first] = std::move(entry->second);
    } else {
      ++damaged_lines;
    }
  }
  if (damaged_lines > 0)
    log(LogLevel::kWarning, "{}: {} damaged line(s) of this timing cache are ignored; it can be deleted safely",
        path_->string(), damaged_lines);
}

const std::vector<Trial>* TimingCache::find(std::uint64_t key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

const std::vector<Trial>& TimingCache::add(std::uint64_t key, std::vector<Trial> trials) {
  std::string line = text("{}", key);
  for (Trial& trial : trials) {
    std::replace_if(
        trial.rejected.begin(), trial.rejected.end(), [](char c) { return c == '\t' || c == '\n' || c == '\r'; }, ' ');
    line += text("\t{}\t{}\t{}\t{}", trial.tactic, trial.config, trial.time_us, trial.rejected);
  }
  if (path_) append(text("{}\t{}", hash_text(line), line));
  return entries_[key] = std::move(trials);
}

void TimingCache::append(const std::string& line) {
  if (content_ != nullptr) return void(*content_ += text("{}\n{}", content_->empty() ? kHeader : "", line));
  os::create_folders(path_->parent_path());  // Opening reports a failure.
  try {
    const os::File file = os::File::open_to_append(*path_);
    // The line break comes first, so that a line which a killed build left unfinished does not spoil this one.
    file.write(text("{}\n{}", file.status().size_bytes == 0 ? kHeader : "", line));
  } catch (const Error& error) {
    give_up(error.what());
  }
}

void TimingCache::give_up(std::string_view reason) {
  log(LogLevel::kWarning, "{}: this timing cache is ignored: {}", path_->string(), reason);
  path_.reset();
}

std::optional<std::filesystem::path> default_timing_cache() {
  if (const std::optional<std::filesystem::path> folder = os::cache_folder())
    return *folder / "temper" / "timings-1.txt";
  return std::nullopt;
}

}  // namespace temper
