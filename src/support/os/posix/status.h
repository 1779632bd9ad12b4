// From what `stat` gives.
#pragma once

#include <sys/stat.h>

#include "support/os/paths.h"

namespace temper::os {

FileStatus status_from(const struct stat& status);

}  // namespace temper::os
