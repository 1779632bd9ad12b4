// How many cores this process can keep busy. Every count of threads starts from here.
#pragma once

namespace temper {

/// The physical cores in the affinity mask, within the quota. At least 1.
int available_cores();

}  // namespace temper
