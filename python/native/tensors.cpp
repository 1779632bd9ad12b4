#include "tensors.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "strings.h"
#include "temper/temper.h"

namespace temper::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Code = nb::dlpack::dtype_code;

struct TypeInfo {
  DType dtype;
  const char* numpy_name;
  std::optional<Code> code;  ///< None for the types that DLPack packs several to a byte.
};

constexpr std::array<TypeInfo, 23> kTypes = {{
    {DType::kF32, "float32", Code::Float},
    {DType::kF16, "float16", Code::Float},
    {DType::kBF16, "bfloat16", Code::Bfloat},
    {DType::kF64, "float64", Code::Float},
    {DType::kI8, "int8", Code::Int},
    {DType::kI16, "int16", Code::Int},
    {DType::kI32, "int32", Code::Int},
    {DType::kI64, "int64", Code::Int},
    {DType::kU8, "uint8", Code::UInt},
    {DType::kU16, "uint16", Code::UInt},
    {DType::kU32, "uint32", Code::UInt},
    {DType::kU64, "uint64", Code::UInt},
    {DType::kBool, "bool", Code::Bool},
    {DType::kF8E4M3FN, "float8_e4m3fn", Code::Float8_E4M3FN},
    {DType::kF8E4M3FNUZ, "float8_e4m3fnuz", Code::Float8_E4M3FNUZ},
    {DType::kF8E5M2, "float8_e5m2", Code::Float8_E5M2},
    {DType::kF8E5M2FNUZ, "float8_e5m2fnuz", Code::Float8_E5M2FNUZ},
    {DType::kF8E8M0, "float8_e8m0fnu", Code::Float8_E8M0FNU},
    {DType::kF4E2M1, "float4_e2m1fn", {}},
    {DType::kI4, "int4", {}},
    {DType::kU4, "uint4", {}},
    {DType::kI2, "int2", {}},
    {DType::kU2, "uint2", {}},
}};

nb::dlpack::dtype dlpack_type(Code code, DType dtype) {
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * dtype_size_bytes(dtype)), 1};
}

DType dtype_of(nb::dlpack::dtype type) {
  for (const TypeInfo& known : kTypes)
    if (known.code && dlpack_type(*known.code, known.dtype) == type) return known.dtype;
  throw Error(ErrorCode::kInvalidArgument, "its element type is not one that Temper has");
}

Location location_of(int device_type, int device_id) {
  if (device_type == nb::device::cpu::value || device_type == nb::device::cuda_host::value) return {};
  if (device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value)
    return {Location::Kind::kCuda, device_id};
  throw Error(ErrorCode::kInvalidArgument, "it is neither on the host nor on a CUDA device");
}

/// With `dtype`, the array's elements are taken as the bits of that type, which has their size.
template <class Array>
Tensor view_of(const Array& array, std::optional<DType> dtype) {
  return Tensor::view(dtype ? *dtype : dtype_of(array.dtype()), {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                      const_cast<void*>(static_cast<const void*>(array.data())),
                      location_of(array.device_type(), array.device_id()),
                      {array.stride_ptr(), array.stride_ptr() + array.ndim()}, std::make_shared<const Array>(array));
}

/// For memory that the caller knows only by its address, and keeps alive.
Tensor at_address(std::uintptr_t address, DType dtype, Tensor::Sizes shape, std::optional<int> gpu,
                  Tensor::Sizes strides_elements) {
  return Tensor::view(dtype, std::move(shape), reinterpret_cast<void*>(address),
                      gpu ? Location{Location::Kind::kCuda, *gpu} : Location{}, std::move(strides_elements));
}

template <class Framework>
nb::ndarray<Framework> export_as(const Tensor& tensor, Code code) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const Location location = tensor.location();
  return {tensor.data(),
          shape.size(),
          shape.data(),
          owner,
          tensor.strides_elements().data(),
          dlpack_type(code, tensor.dtype()),
          location.is_host() ? int{nb::device::cpu::value} : int{nb::device::cuda::value},
          location.index};
}

Code dlpack_code(DType dtype) {
  for (const TypeInfo& known : kTypes)
    if (known.dtype == dtype && known.code) return *known.code;
  throw Error(ErrorCode::kUnsupported, "DLPack cannot describe a tensor of " + std::string(dtype_name(dtype)));
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (const TypeInfo& known : kTypes) dtypes.value(known.numpy_name, known.dtype);

  nb::class_<Tensor>(module, "Tensor")
      .def_static("reading", view_of<nb::ndarray<nb::ro>>, "array"_a.noconvert(), "dtype"_a.none())
      .def_static("writing", view_of<nb::ndarray<>>, "array"_a.noconvert(), "dtype"_a.none())
      .def_static("at_address", at_address, "address"_a, "dtype"_a, "shape"_a, "gpu"_a.none(),
                  "strides"_a = Tensor::Sizes())
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", &Tensor::strides_elements)
      .def_prop_ro("address", [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); })
      .def_prop_ro("gpu",
                   [](const Tensor& tensor) {
                     return tensor.location().is_host() ? std::nullopt : std::optional(tensor.location().index);
                   })
      .def("numpy_bits", [](const Tensor& tensor) { return export_as<nb::numpy>(tensor, Code::UInt); })
      .def("dlpack",
           [](const Tensor& tensor) { return export_as<nb::array_api>(tensor, dlpack_code(tensor.dtype())); });
}

}  // namespace temper::python
