// NumPy's .npy files.
#pragma once

#include <filesystem>
#include <string_view>

#include "temper/tensor.h"

namespace temper::cli {

bool is_npy(std::string_view bytes);
/// Malformed input throws. Fortran order and either byte order are understood.
Tensor parse_npy(std::string_view bytes);
/// A type that NumPy lacks is written as the nearest that holds all its values: f32, i8 or u8.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace temper::cli
