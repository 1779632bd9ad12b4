#include "cli/inputs.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "cli/files/npy.h"
#include "cli/files/zip.h"
#include "support/boundary.h"
#include "support/conversion.h"
#include "support/files.h"
#include "support/interruption.h"
#include "support/log.h"
#include "support/os/paths.h"
#include "support/ports.h"
#include "support/tensors.h"
#include "temper/files.h"
#include "temper/images.h"

namespace temper::cli {
namespace {

using NamedTensor = std::pair<std::string, Tensor>;

enum class Role : std::uint8_t { kInput, kOutput, kWeight };

/// What files are read for.
struct Ports {
  const std::vector<TensorInfo>& infos;
  Role role = Role::kInput;
  std::map<std::string, std::string> metadata;  ///< It says which take frames.

  std::string_view noun() const { return role == Role::kInput ? "input" : role == Role::kOutput ? "output" : "weight"; }
};

struct InputFile {
  const TensorInfo* input = nullptr;  ///< If the argument names one.
  std::string path;
};

const TensorInfo* find_input(const Ports& ports, std::string_view name) {
  for (const TensorInfo& input : ports.infos)
    if (input.name == name) return &input;
  return nullptr;
}

[[noreturn]] void fail_unknown_input(const Ports& ports, std::string_view name) {
  fail(Code::kInvalidArgument, "the engine has no {} named {}; it has {}", ports.noun(), quote(name),
       names_of(ports.infos));
}

/// Both names and paths may hold `=`, so the engine's names decide where to split.
InputFile split_argument(const Ports& ports, const std::string& argument) {
  for (size_t equals = argument.rfind('='); equals != std::string::npos && equals > 0;
       equals = argument.rfind('=', equals - 1))
    if (const TensorInfo* input = find_input(ports, argument.substr(0, equals)))
      return {input, argument.substr(equals + 1)};
  if (argument.find('=') != std::string::npos && !os::exists(argument))
    fail_unknown_input(ports, argument.substr(0, argument.rfind('=')));
  return {nullptr, argument};
}

class InputReader {
 public:
  InputReader(const Ports& ports, const ImageOptions& image) : ports_(ports), image_(image) {}

  void read(const InputFile& file) {
    const std::string bytes = read_file(file.path);
    if (ports_.role == Role::kWeight) protect_model_file(file.path);
    if (is_image(bytes)) {
      const TensorInfo& input = file.input != nullptr ? *file.input : first_without_file();
      const bool is_frame = takes_frames(input, ports_.metadata);
      if (is_frame && image_.is_given)
        fail(Code::kInvalidArgument,
             "input {} takes frames and prepares them itself, so the options for images do not apply",
             quote(input.name));
      const Tensor pixels = decode_image(bytes);
      Preprocessing preprocessing = image_.preprocessing;
      preprocessing.antialias = image_.antialias.value_or(true);
      add(input, is_frame ? image_as_frame(pixels, input, ports_.metadata)
                          : image_as_input(pixels, input, preprocessing, image_.size));
      return;
    }
    const std::vector<NamedTensor> tensors = parse_tensors(bytes);
    if (tensors.empty()) fail(Code::kInvalidArgument, "the archive has no arrays");
    for (const auto& [name, tensor] : tensors) {
      const TensorInfo* named = find_input(ports_, name);
      if (tensors.size() == 1) {
        add(file.input != nullptr ? *file.input : named != nullptr ? *named : first_without_file(), tensor);
      } else if (file.input == nullptr) {
        if (named == nullptr && !name.starts_with("arr_")) fail_unknown_input(ports_, name);
        add(named != nullptr ? *named : first_without_file(), tensor);
      } else if (named == file.input) {
        add(*named, tensor);
      }
    }
    if (file.input != nullptr && !inputs_.contains(file.input->name))
      fail(Code::kInvalidArgument, "the archive has no array named {}", quote(file.input->name));
  }

  TensorMap finish() { return std::move(inputs_); }

 private:
  static std::vector<NamedTensor> parse_tensors(std::string_view bytes) {
    if (bytes.empty()) fail(Code::kInvalidArgument, "the file is empty");
    if (is_npy(bytes)) return {NamedTensor("", parse_npy(bytes))};
    if (is_zip(bytes)) {
      std::vector<NamedTensor> tensors;
      for (const auto& [name, content] : unzip(bytes))
        tensors.emplace_back(name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name, parse_npy(content));
      return tensors;
    }
    try {
      return {parse_onnx_tensor(bytes)};
    } catch (Error& error) {
      error.add_note("it was read as an ONNX tensor, since it is not an .npy, .npz, PNG, JPEG, WebP or BMP file");
      throw;
    }
  }

  const TensorInfo& first_without_file() const {
    if (ports_.role == Role::kWeight)
      fail(Code::kInvalidArgument, "the tensor needs a name that one of the engine's {}s has: NAME=FILE",
           ports_.noun());
    for (const TensorInfo& input : ports_.infos)
      if (!inputs_.contains(input.name)) return input;
    fail(Code::kInvalidArgument, "no {} is left for this file; the engine has {}", ports_.noun(),
         names_of(ports_.infos));
  }

  void add(const TensorInfo& input, const Tensor& tensor) {
    const auto place = [&] { return text("{} {}", ports_.noun(), quote(input.name)); };
    // Expected outputs keep their precision.
    const DType dtype = ports_.role == Role::kOutput ? tensor.dtype() : input.dtype;
    if (!inputs_.emplace(input.name, at_place(place, [&] { return convert_keeping_values(tensor, dtype); })).second)
      fail(Code::kInvalidArgument, "{} is given twice", place());
  }

  Ports ports_;
  const ImageOptions& image_;
  TensorMap inputs_;
};

TensorMap read_files(const Ports& ports, const InputArguments& arguments) {
  std::vector<InputFile> files;
  for (const std::string& argument : arguments.files) files.push_back(split_argument(ports, argument));
  std::stable_partition(files.begin(), files.end(), [](const InputFile& file) { return file.input != nullptr; });
  InputReader reader(ports, arguments.image);
  for (const InputFile& file : files) about_file(file.path, [&] { reader.read(file); });
  return reader.finish();
}

/// Why a file in a calibration folder is skipped, or nothing if it is a sample.
std::optional<std::string_view> reason_to_skip(const std::filesystem::path& entry) {
  const std::set<std::string> known = {".npy", ".npz", ".pb", ".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp"};
  if (entry.filename().string().starts_with('.')) return "hidden";
  if (os::is_folder(entry)) return "a folder";
  std::string extension = entry.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (!known.contains(extension)) return "another kind of file";
  return std::nullopt;
}

std::vector<std::filesystem::path> sample_files(const std::filesystem::path& path) {
  constexpr size_t kMostNamed = 10;
  if (!os::is_folder(path)) return {path};
  std::error_code error;
  const std::vector<std::filesystem::path> entries = os::list_folder(path, error);
  if (error) fail(Code::kFile, "{}: cannot read the folder: {}", printable(path.string()), error.message());
  std::vector<std::filesystem::path> files;
  std::vector<std::string> skipped;
  for (const auto& entry : entries) {
    if (const std::optional<std::string_view> reason = reason_to_skip(entry)) {
      skipped.push_back(text("{} ({})", quote(entry.filename().string()), *reason));
    } else {
      files.push_back(entry);
    }
  }
  if (const size_t count = skipped.size(); count > 0) {
    skipped.resize(std::min(count, kMostNamed));
    log(LogLevel::kInfo, "skipped {} in {}: {}{}", count, printable(path.string()), join(skipped, ", "),
        count > kMostNamed ? ", ..." : "");
  }
  if (files.empty()) fail(Code::kInvalidArgument, "the folder has no .npy, .npz, .pb, PNG, JPEG, WebP or BMP file");
  return files;
}

}  // namespace

TensorMap read_inputs(const Engine& engine, const InputArguments& arguments) {
  return read_files({.infos = engine.inputs(), .metadata = engine.metadata()}, arguments);
}

TensorMap read_expected_outputs(const Engine& engine, const std::vector<std::string>& files) {
  return read_files({engine.outputs(), Role::kOutput}, {files});
}

TensorMap read_named_weights(const Engine& engine, const std::vector<std::string>& files) {
  return read_files({engine.weights(), Role::kWeight}, {files});
}

void read_samples(const std::vector<TensorInfo>& inputs, const EngineArguments& arguments, const AddSample& add) {
  const std::optional<Preprocessing>& frames = arguments.build.preprocessing;
  Ports ports{inputs};
  // An image is a whole sample only if there is one input.
  if (frames && inputs.size() == 1) ports.metadata = frame_metadata(inputs[0].name, *frames);
  for (const std::string& path : arguments.calibration) {
    for (const std::filesystem::path& file : about_file(path, [&] { return sample_files(path); })) {
      poll_interruption();
      const TensorMap sample = read_files(ports, {{file.string()}, arguments.calibration_images});
      about_file(file, [&] { add(sample); });
    }
  }
}

}  // namespace temper::cli
