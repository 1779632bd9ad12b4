// A loop program in which each thread handles several points, or lanes, of one axis.
#pragma once

#include <cstdint>
#include <vector>

#include "loop/program.h"

namespace temper::cuda {

enum class Along : std::uint8_t { kParallel, kReduced };

/// How the lanes of a thread reach memory.
struct Access {
  enum class Kind : std::uint8_t {
    kUniform,    ///< All at one element.
    kVector,     ///< At consecutive elements, aligned to their number, and all under the same guards.
    kScattered,  ///< One by one.
  };
  Kind kind = Kind::kUniform;
  Dim index;  ///< Of the first lane, unless they are scattered.
};

/// The largest of `most`, `most / 2`, ... that provably divides the extent of the last axis of that kind.
int widest_lanes(const loop::Program& program, Along along, int most);

/// Whether `Lanes` takes these.
bool allows_lanes(const loop::Program& program, Along along, int width);

class Lanes {
 public:
  /// `width` lanes run along the last axis of that kind, and are consecutive if it divides the extent. A parallel axis
  /// may have any extent: lanes are then spread out, so that neighbouring threads still have neighbouring points, and
  /// those past the end repeat the last point.
  Lanes(const loop::Program& program, Along along, int width);

  /// That axis counts groups of lanes in it, and indices and guards may mention `lane()`.
  const loop::Program& program() const { return program_; }
  Along along() const { return along_; }
  int width() const { return width_; }
  /// The distance between the points of neighbouring threads: the width, or 1 if lanes are spread out.
  int thread_step() const { return thread_step_; }
  const Dim& lane() const { return lane_; }
  /// How many points of the original axis one step along `axis`, which is one of `program()`'s, stands for.
  int step_of(const loop::Axis& axis) const;

  /// Whether the register has a value for each lane rather than one for all.
  bool varies(loop::Register value) const { return varies_[value]; }
  bool varies(const Dim& dim) const;
  bool varies(const std::vector<Dim>& dims) const;

  Access access(const loop::Instruction& load) const;
  Access access(const loop::Store& store) const { return access_at(store.index); }

 private:
  void split_axis(loop::Axis& axis);
  Dim without_lane_if_possible(const Dim& guard) const;
  bool result_varies(const loop::Instruction& instruction) const;
  int known_factor(const loop::Instruction& instruction) const;
  Access access_at(const Dim& index) const;

  loop::Program program_;
  Along along_;
  int width_;
  int thread_step_;
  Dim lane_;
  std::vector<bool> varies_;
  std::vector<int> factors_;  // For each register, a power of two up to the width that divides it.
};

}  // namespace temper::cuda
