// Putting `Preprocessing` before a model, and `Detection` after it.
#pragma once

#include <set>
#include <string>

#include "compiler/profiles.h"
#include "import/frames/pixels.h"
#include "temper/engine.h"

namespace temper {

using Metadata = std::map<std::string, std::string>;

/// Does nothing unless `options` have either. Returns the names of the inputs that now take frames.
std::set<std::string> attach_camera_stages(ProfiledModel& profiled, const BuildOptions& options);

/// Says in an engine's metadata how this input takes frames.
void describe_frames(const std::string& input, const Preprocessing& options, Metadata& metadata);

/// If an engine's metadata says that this input takes frames, the layout of one. Its open sizes are -1.
std::optional<FrameLayout> frame_layout_of(const TensorInfo& input, const Metadata& metadata);

}  // namespace temper
