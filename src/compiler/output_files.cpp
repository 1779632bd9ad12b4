#include "compiler/output_files.h"

#include <algorithm>
#include <array>

#include "engine/container.h"
#include "import/format.h"
#include "support/boundary.h"

namespace temper {
namespace {

/// A raw weights file has no header, so unless this process has read it, only its extension identifies it.
bool is_named_like_model(const std::filesystem::path& file) {
  constexpr auto kExtensions = std::to_array<std::string_view>(
      {".onnx", ".onnx_data", ".data", ".weights", ".pb", ".pbtxt", ".uff", ".prototxt", ".caffemodel", ".binaryproto",
       ".safetensors", ".pt", ".pth", ".pt2", ".gguf", ".h5", ".keras", ".tflite"});
  return std::find(kExtensions.begin(), kExtensions.end(), file.extension().string()) != kExtensions.end();
}

[[noreturn]] void refuse_to_replace(std::string_view what) {
  fail(Code::kFile, "this file is {}, so it is not written over\nnote: choose another name, or delete it first", what);
}

}  // namespace

void check_output_file(const std::filesystem::path& path, OutputKind kind) {
  about_file(path, [&] {
    if (path.has_parent_path() && !os::is_folder(path.parent_path())) fail(Code::kFile, "its folder does not exist");
    if (os::status_of(path).size_bytes == 0) return;  // It is absent, empty or not a regular file.
    std::error_code ignored;
    if (starts_like_engine(ByteSource(path))) {
      if (kind != OutputKind::kEngine) refuse_to_replace("an engine");
    } else if (is_named_like_model(path) || is_named_like_model(os::real_path(path, ignored)) ||
               is_part_of_model(path)) {
      refuse_to_replace("a model or its weights");
    }
  });
}

void replace_output_file(const std::filesystem::path& path, Pieces content) {
  check_output_file(path, OutputKind::kOther);
  about_file(path, [&] { replace_file(path, content); });
}

WriteFile engine_file_writer(const std::filesystem::path& path) {
  return [&path](const ByteStream& file, int64_t /*size_bytes*/) {
    check_output_file(path, OutputKind::kEngine);
    about_file(path, [&] { replace_file(path, file); });
  };
}

WriteFile memory_writer(std::vector<std::byte>& bytes) {
  return [&bytes](const ByteStream& file, int64_t size_bytes) {
    bytes.resize(size_bytes);
    char* next = reinterpret_cast<char*>(bytes.data());
    file([&](std::string_view piece) { next += piece.copy(next, piece.size()); });
  };
}

}  // namespace temper
