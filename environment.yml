# Everything that building Temper needs. `scripts/environment` creates it.
name: temper
channels:
  - conda-forge
dependencies:
  # g++ 12 and an old C library, so that the result loads beside the libstdc++ of the host process.
  - gxx_linux-64=12
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - patchelf
  # The thread-pool build: the OpenMP one changes PyTorch's thread count and hangs in a forked child.
  - onednn 3.13.* *threadpool*
  - libhwy=1.4
  - fmt
  - cli11
  - nlohmann_json
  - xxhash
  - dlpack
  - indicators
  - libboost-headers>=1.87
  - libpng
  - libjpeg-turbo
  - libwebp-base
  - leptonica
  - zlib
  - libzip
  # Only its headers are used, and its library by one test. The provider also loads into 1.23.
  - onnxruntime-cpp 1.24.* *cpu
  - gtest
  - gmock
  # Headers of the CUDA driver, and NVRTC, with which the tests compile every kernel.
  - cuda-version=13.0
  - cuda-cudart-dev_linux-64
  - cuda-nvrtc-dev
