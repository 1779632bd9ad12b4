#include "plan/timing_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "plan/planner.h"
#include "support/hash.h"
#include "support/log.h"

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

bool write_all(int file, std::string_view bytes) {
  return write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
}

}  // namespace

TimingCache::TimingCache(std::optional<std::filesystem::path> path, std::string* content)
    : path_(content != nullptr ? "in memory" : std::move(path)), content_(content) {
  if (content_ != nullptr) {
    read(std::istringstream(*content_));
  } else if (path_) {
    read(std::ifstream(*path_, std::ios::binary));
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
      entries_.insert(std::move(*entry));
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
  std::error_code ignored;  // Opening reports it.
  std::filesystem::create_directories(path_->parent_path(), ignored);
  const int file = open(path_->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) return give_up(std::strerror(errno));
  flock(file, LOCK_EX);
  // The line break comes first, so that a line which a killed build left unfinished does not spoil this one.
  const bool is_written = write_all(file, text("{}\n{}", lseek(file, 0, SEEK_END) == 0 ? kHeader : "", line));
  close(file);
  if (!is_written) give_up("it could not be written");
}

void TimingCache::give_up(std::string_view reason) {
  log(LogLevel::kWarning, "{}: this timing cache is ignored: {}", path_->string(), reason);
  path_.reset();
}

std::optional<std::filesystem::path> default_timing_cache() {
  const std::filesystem::path file = "temper/timings-1.txt";
  if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder != nullptr && folder[0] == '/') return folder / file;
  if (const char* home = std::getenv("HOME"); home != nullptr && home[0] == '/') return home / (".cache" / file);
  return std::nullopt;
}

}  // namespace temper
