#include "passes/precision/sample_list.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "support/fail.h"

namespace temper {
namespace {

/// The default is /var/tmp, since /tmp is often in RAM.
std::string folder_for_samples() {
  const char* const chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

void require_stored(bool has_worked) {
  if (has_worked) return;
  const std::string reason = std::generic_category().message(errno);
  fail(Code::kFile, "cannot keep the samples in a temporary file in {}: {}\nnote: TMPDIR names another folder",
       quote(folder_for_samples()), reason);
}

std::shared_ptr<std::FILE> open_nameless_file() {
  std::string name = folder_for_samples() + "/temper-samples-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  require_stored(descriptor >= 0);
  ::unlink(name.c_str());
  std::FILE* const file = ::fdopen(descriptor, "w+b");
  if (file == nullptr) ::close(descriptor);
  require_stored(file != nullptr);
  return {file, [](std::FILE* open) { std::fclose(open); }};
}

}  // namespace

void SampleList::push_back(Tensors sample) {
  std::int64_t size_bytes = 0;
  for (const Tensor& tensor : sample) size_bytes += tensor.size_bytes();
  if (size_bytes <= free_memory_bytes_) {
    entries_.push_back({.held = std::move(sample)});
    free_memory_bytes_ -= size_bytes;
    return;
  }
  if (!file_) file_ = open_nameless_file();
  require_stored(::fseeko(file_.get(), 0, SEEK_END) == 0);
  Entry entry;
  for (const Tensor& tensor : sample) {
    entry.stored.push_back({tensor.dtype(), tensor.shape(), ::ftello(file_.get())});
    require_stored(tensor.size_bytes() == 0 || std::fwrite(tensor.data(), tensor.size_bytes(), 1, file_.get()) == 1);
  }
  require_stored(std::fflush(file_.get()) == 0);
  entries_.push_back(std::move(entry));
}

Tensors SampleList::operator[](int index) const {
  const Entry& entry = entries_.at(index);
  Tensors sample = entry.held;
  for (const auto& [dtype, shape, offset] : entry.stored) {
    const Tensor& tensor = sample.emplace_back(Tensor::empty(dtype, shape));
    require_stored(::fseeko(file_.get(), offset, SEEK_SET) == 0);
    require_stored(tensor.size_bytes() == 0 || std::fread(tensor.data(), tensor.size_bytes(), 1, file_.get()) == 1);
  }
  return sample;
}

}  // namespace temper
