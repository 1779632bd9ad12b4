// Shapes of a fixed rank.
#pragma once
#pragma GCC system_header

#include "NvInferRuntimeBase.h"

#define TEMPER_TRT_AXIS(name, axis)   \
  int64_t& name() { return d[axis]; } \
  int64_t name() const { return d[axis]; }

namespace nvinfer1 {

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims{2, {d0, d1}} {}
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  TEMPER_TRT_AXIS(h, 0)
  TEMPER_TRT_AXIS(w, 1)
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims{3, {d0, d1, d2}} {}
};

class DimsCHW : public Dims3 {
 public:
  using Dims3::Dims3;
  TEMPER_TRT_AXIS(c, 0)
  TEMPER_TRT_AXIS(h, 1)
  TEMPER_TRT_AXIS(w, 2)
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims{4, {d0, d1, d2, d3}} {}
};

class DimsNCHW : public Dims4 {
 public:
  using Dims4::Dims4;
  TEMPER_TRT_AXIS(n, 0)
  TEMPER_TRT_AXIS(c, 1)
  TEMPER_TRT_AXIS(h, 2)
  TEMPER_TRT_AXIS(w, 3)
};

}  // namespace nvinfer1

#undef TEMPER_TRT_AXIS
