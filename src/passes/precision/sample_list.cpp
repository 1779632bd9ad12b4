#include "passes/precision/sample_list.h"

#include "support/fail.h"
#include "support/files.h"
#include "support/os/process.h"

namespace temper {
namespace {

template <class Body>
void with_sample_file(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.code() != Code::kFile) throw;
    fail(Code::kFile, "cannot keep the samples in a temporary file in {}: {}\nnote: TMPDIR names another folder",
         quote(os::scratch_folder().string()), error.what());
  }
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
  Entry entry;
  with_sample_file([&] {
    if (!file_) file_ = std::make_shared<const os::File>(os::File::create_temporary(os::scratch_folder()));
    for (const Tensor& tensor : sample) {
      entry.stored.push_back({tensor.dtype(), tensor.shape(), static_cast<std::int64_t>(file_->status().size_bytes)});
      file_->write({static_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.size_bytes())});
    }
  });
  entries_.push_back(std::move(entry));
}

Tensors SampleList::operator[](int index) const {
  const Entry& entry = entries_.at(index);
  Tensors sample = entry.held;
  for (const StoredTensor& stored : entry.stored) {
    const Tensor& tensor = sample.emplace_back(Tensor::empty(stored.dtype, stored.shape));
    const std::span<char> bytes(static_cast<char*>(tensor.data()), tensor.size_bytes());
    with_sample_file([&] { read_exactly(*file_, stored.offset, bytes); });
  }
  return sample;
}

}  // namespace temper
