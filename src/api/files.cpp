#include "temper/files.h"

#include "compiler/output_files.h"
#include "import/files.h"
#include "import/tensor_proto.h"
#include "support/boundary.h"

namespace temper {

void require_writable(const std::filesystem::path& path, OutputKind kind) { check_output_file(path, kind); }

void write_output_file(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  replace_output_file(path, pieces);
}

void protect_model_file(const std::filesystem::path& path) {
  guarded([&] { note_model_file(path); });
}

std::pair<std::string, Tensor> parse_onnx_tensor(std::string_view bytes) {
  return guarded([&] {
    const NamedTensor parsed = parse_tensor_proto(bytes);
    return std::pair(parsed.name, parsed.tensor);
  });
}

}  // namespace temper
