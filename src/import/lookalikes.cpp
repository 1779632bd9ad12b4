#include <algorithm>
#include <array>
#include <cctype>

#include "import/format.h"
#include "support/fail.h"

namespace temper {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view kind;
  std::string_view advice;
};

constexpr std::string_view kExport = "export the network to ONNX first";

constexpr std::array kSignatures = {
    Signature{0, "version https://git-lfs", "a Git LFS pointer",
              "fetch the file that it stands for with `git lfs pull`"},
    Signature{0, "/annex/objects/", "a git-annex pointer", "fetch the file that it stands for with `git annex get`"},
    Signature{0, "PK\x03\x04", "a ZIP archive or a PyTorch checkpoint", "unpack it, or export the network to ONNX"},
    Signature{0, "\x1f\x8b\x08", "a gzip archive", "unpack it first"},
    Signature{0, "\x80\x02\x8a\x0a", "a PyTorch checkpoint", kExport},
    Signature{0, "\x89HDF\r\n", "an HDF5 (Keras) file", kExport},
    Signature{0, "GGUF", "a GGUF file", kExport},
    Signature{0, "\x93NUMPY", "a NumPy array", "tensors are given as inputs, after the model"},
    Signature{0, "ftrt", "a TensorRT engine", "build from the model that it was made from"},
    Signature{0, "ptrt", "a TensorRT engine", "build from the model that it was made from"},
    Signature{4, "TFL3", "a TensorFlow Lite file", kExport},
    Signature{4, "ORTM", "an ONNX Runtime (.ort) file", "use the .onnx file that it was made from"},
    Signature{5, "\0\0\0{\""sv, "a safetensors file, which holds only weights", kExport},
};

bool is_web_page(std::string_view bytes) {
  std::string start(bytes.substr(0, 512));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  for (char& letter : start) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return start.starts_with("<!doctype html") || start.starts_with("<html") || start.starts_with("<?xml");
}

[[noreturn]] void reject(std::string_view kind, std::string_view advice) {
  throw Error(Code::kInvalidModel, text("this is {}, not a model that Temper reads", kind)).add_note(advice);
}

}  // namespace

void reject_lookalikes(std::string_view bytes) {
  if (bytes.empty()) fail(Code::kInvalidModel, "the file is empty");
  for (const Signature& signature : kSignatures) {
    if (bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.magic)) {
      reject(signature.kind, signature.advice);
    }
  }
  if (is_web_page(bytes))
    reject("a web page (HTML or XML)", "download the raw file rather than the page that shows it");
}

}  // namespace temper
