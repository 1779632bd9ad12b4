// Taking the caller's tensors into a network.
#pragma once

#include <cstdint>

#include "import/onnx/storage.h"

namespace temper {

/// A weight whose memory may still be the caller's.
class NetworkWeight {
 public:
  /// Whether the caller keeps alive the memory of a view that has no owner.
  enum class BareView : bool { kCopy, kBorrow };

  /// Copies only what is small, or is not dense, aligned and in canonical form.
  NetworkWeight(const Tensor& value, BareView bare_view);

  const onnx::StoredTensor& stored() const { return stored_; }
  /// Judged from a sample of the elements, so it finds a buffer that was filled again, but not every edit.
  bool has_changed() const;

 private:
  onnx::StoredTensor stored_;
  std::uint64_t fingerprint_;
};

/// A dense copy in canonical form: a bool is 0 or 1, and a type narrower than a byte has zeros above its bits.
onnx::StoredTensor stored_copy(const Tensor& value);

}  // namespace temper
