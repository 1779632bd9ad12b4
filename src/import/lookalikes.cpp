#include <algorithm>
#include <array>
#include <cctype>

#include "import/format.h"
#include "import/wire.h"
#include "support/fail.h"
#include "support/os/paths.h"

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
constexpr std::string_view kFromPyTorch = "load it in PyTorch, and write an ONNX file with torch.onnx.export";
constexpr std::string_view kFromSavedModel =
    "write an ONNX file with `python -m tf2onnx.convert --saved-model FOLDER --output model.onnx`";
constexpr std::string_view kEncrypted = "an encrypted model of NVIDIA's TAO or Transfer Learning Toolkit";
constexpr std::string_view kFromToolkit =
    "only the toolkit can read it, given its key: export an ONNX file with TAO 5 or later (`tao model NETWORK export`)";

constexpr std::array kSignatures = {
    Signature{0, "version https://git-lfs", "a Git LFS pointer",
              "fetch the file that it stands for with `git lfs pull`"},
    Signature{0, "/annex/objects/", "a git-annex pointer", "fetch the file that it stands for with `git annex get`"},
    Signature{0, "PK\x03\x04", "a ZIP archive, such as a PyTorch checkpoint or a .keras file",
              "unpack it, or write an ONNX file with torch.onnx.export or with Keras's model.export(format=\"onnx\")"},
    Signature{0, "\x1f\x8b\x08", "a gzip archive", "unpack it first"},
    Signature{0, "\x80\x02\x8a\x0a", "a PyTorch checkpoint", kFromPyTorch},
    Signature{0, "\x89HDF\r\n", "an HDF5 (Keras) file",
              "write an ONNX file with `python -m tf2onnx.convert --keras FILE --output model.onnx`"},
    Signature{0, "GGUF", "a GGUF file", kExport},
    Signature{0, "\x93NUMPY", "a NumPy array", "tensors are given as inputs, after the model"},
    Signature{0, "ftrt", "a TensorRT engine",
              "a plan cannot be turned back: build from the ONNX, UFF or Caffe file that it was made from"},
    Signature{0, "ptrt", "a TensorRT engine",
              "a plan cannot be turned back: build from the ONNX, UFF or Caffe file that it was made from"},
    Signature{4, "TFL3", "a TensorFlow Lite file",
              "write an ONNX file with `python -m tf2onnx.convert --tflite FILE --output model.onnx`"},
    Signature{4, "ORTM", "an ONNX Runtime (.ort) file", "use the .onnx file that it was made from"},
    Signature{5, "\0\0\0{\""sv, "a safetensors file, which holds only weights", kExport},
};

bool is_web_page(std::string_view bytes) {
  std::string start(bytes.substr(0, 512));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  for (char& letter : start) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return start.starts_with("<!doctype html") || start.starts_with("<html") || start.starts_with("<?xml");
}

/// A version, and then a MetaGraphDef with a graph of nodes inside.
bool is_saved_model(std::string_view bytes) {
  if (!bytes.starts_with("\x08\x01\x12")) return false;
  for (const int number : {2, 2, 1}) {
    const WireMessage message = scan_message(bytes);
    const WireField* inner = message.find(number, WireType::kBytes);
    if (message.is_malformed || inner == nullptr) return false;
    bytes = inner->bytes;
  }
  return true;
}

/// An .etlt file has the length and the name of its input in the clear.
bool is_encrypted_export(std::string_view bytes) {
  if (bytes.size() < 64 || bytes.substr(1, 3) != "\0\0\0"sv || bytes[0] < 5 || bytes[0] > 60) return false;
  return bytes.substr(4, 5) == "Input" || bytes.substr(4, 5) == "input";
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
  if (is_saved_model(bytes)) reject("a TensorFlow SavedModel", kFromSavedModel);
  if (is_encrypted_export(bytes)) reject(kEncrypted, kFromToolkit);
  if (is_web_page(bytes))
    reject("a web page (HTML or XML)", "download the raw file rather than the page that shows it");
}

void reject_by_name(const std::filesystem::path& path) {
  if (path.extension() == ".tlt" || path.extension() == ".etlt") reject(kEncrypted, kFromToolkit);
  if (os::exists(path / "saved_model.pb")) reject("a TensorFlow SavedModel", kFromSavedModel);
}

}  // namespace temper
