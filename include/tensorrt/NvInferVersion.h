// The release of TensorRT whose API these headers offer. They are Temper's, and so are the libraries beside them.
#pragma once

#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_BUILD 0

#define NV_TENSORRT_SONAME_MAJOR 10
#define NV_TENSORRT_SONAME_MINOR 16
#define NV_TENSORRT_SONAME_PATCH 0

// Build scripts read these from the file's text.
#define TRT_MAJOR_ENTERPRISE 10
#define TRT_MINOR_ENTERPRISE 16
#define TRT_PATCH_ENTERPRISE 0
#define TRT_BUILD_ENTERPRISE 0

#define NV_TENSORRT_VERSION_INT(major, minor, patch) ((major) * 10000L + (minor) * 100L + (patch))
#define NV_TENSORRT_VERSION NV_TENSORRT_VERSION_INT(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH)

/// Tells a program that it is compiled against Temper.
#define TEMPER_TENSORRT 1
