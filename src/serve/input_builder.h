// Making an engine's input from the elements or the bytes in a request. Faults throw `kInvalidArgument`.
#pragma once

#include "serve/json_reader.h"
#include "serve/signature.h"

namespace temper::serve {

/// Takes exactly as many elements as the shape holds. Strings may take `max_string_bytes` once they are padded.
class InputBuilder {
 public:
  InputBuilder(const WirePort& port, Tensor::Sizes shape, std::int64_t max_string_bytes);

  const WirePort& port() const { return port_; }
  void add(const Element& element);
  Tensor finish() const;

 private:
  bool store_number(const Element& element) const;
  void add_string(std::string_view string);

  const WirePort& port_;
  Tensor::Sizes shape_;
  std::int64_t element_count_;
  std::int64_t max_string_bytes_;
  std::int64_t next_ = 0;
  Tensor numbers_;
  std::string strings_;  // Each is followed by a zero.
  std::int64_t longest_;
};

/// Numbers are little-endian, and each string follows its length in four bytes.
Tensor binary_input(const WirePort& port, const Tensor::Sizes& shape, std::string_view bytes,
                    std::int64_t max_string_bytes);

/// The same without a shape, which the number of bytes decides. For strings, the bytes are a single one.
Tensor raw_input(const WirePort& port, std::string_view bytes, std::int64_t max_string_bytes);

}  // namespace temper::serve
