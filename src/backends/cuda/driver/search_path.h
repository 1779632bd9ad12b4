// Where NVIDIA's libraries may be, apart from the folders that the dynamic loader searches.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace temper::cuda {

/// The library folders of toolkits and environments, and then those of the `nvidia-*` wheels that are installed beside
/// Temper or in those environments. `wheel_folder` is such as "cublas". Not all of them exist.
/// `cuda_major` is the newest CUDA that is of use.
std::vector<std::filesystem::path> library_folders(std::string_view wheel_folder, int cuda_major);

}  // namespace temper::cuda
