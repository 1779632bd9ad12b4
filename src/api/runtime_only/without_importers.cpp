// Stands in for import/import.cpp in the runtime library, so that the linker takes no importer.
#include "import/detached_model.h"
#include "import/format.h"
#include "import/tensor_proto.h"

namespace temper {
namespace {

[[noreturn]] void refuse_model() {
  fail(Code::kUnsupported,
       "this is not an engine, and libtemper_runtime reads no models, not even for a refit\n"
       "note: make an engine with `temper build`, or link libtemper instead");
}

}  // namespace

Model import_model(const std::filesystem::path& path, const ImportOptions& /*options*/) {
  at_place([&] { return path.string(); }, refuse_model);
  return {};
}

Model import_model_bytes(std::string_view /*bytes*/, const ImportOptions& /*options*/) { refuse_model(); }

std::optional<DetachedModel> detach_weights(const ModelSource& /*source*/, const ImportOptions& /*options*/) {
  refuse_model();
}

NamedTensor parse_tensor_proto(std::string_view /*bytes*/) {
  fail(Code::kUnsupported, "libtemper_runtime reads no ONNX tensors\nnote: link libtemper instead");
}

bool is_part_of_model(const std::filesystem::path& /*file*/) { return false; }

}  // namespace temper
