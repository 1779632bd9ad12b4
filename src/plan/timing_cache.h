// Remembered timings, so that a problem is timed once on a machine and a second build repeats the first.
//
// The file is text. The first line is `temper timing cache 1`. Each other line is a checksum of the rest of the line,
// a key, and then four fields for each trial (tactic, configuration, microseconds, reason for rejection), all separated
// by tabs. Lines are only appended, each in one write, so builds can share a file. Of the lines with one key, the one
// that tried most candidates counts, and among equals the first.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <optional>
#include <vector>

#include "plan/plan.h"

namespace temper {

/// Whether that candidate was timed or rejected, and not passed over.
inline bool was_tried(const Trial& trial) { return trial.time_us > 0 || !trial.rejected.empty(); }

/// Never throws over its file: what cannot be read or written costs a warning, and time.
class TimingCache {
 public:
  /// `content` takes the place of the file, and must outlive this.
  explicit TimingCache(std::optional<std::filesystem::path> path, std::string* content = nullptr);

  const std::vector<Trial>* find(std::uint64_t key) const;
  /// Returns the trials as a later build will read them.
  const std::vector<Trial>& add(std::uint64_t key, std::vector<Trial> trials);

 private:
  void read(std::istream&& file);
  void append(const std::string& line);
  void give_up(std::string_view reason);

  std::optional<std::filesystem::path> path_;
  std::string* content_;
  std::map<std::uint64_t, std::vector<Trial>> entries_;
};

}  // namespace temper
