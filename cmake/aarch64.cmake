# The toolchain of scripts/aarch64: Debian's cross compiler, and Debian's libraries for Arm, which that script unpacks
# into $TEMPER_DEBIAN_ARM64. Libraries that are only headers come from the native environment.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)  # So that one component can be compiled without those that it uses.

set(TEMPER_DEBIAN_ROOT $ENV{TEMPER_DEBIAN_ARM64})
set(TEMPER_BUNDLE_FROM ${TEMPER_DEBIAN_ROOT}/usr/lib/aarch64-linux-gnu)
set(CMAKE_PREFIX_PATH ${TEMPER_DEBIAN_ROOT}/usr)
# Debian's headers go before those of the native environment.
set(CMAKE_CXX_FLAGS_INIT "-I${TEMPER_DEBIAN_ROOT}/usr/include -I${TEMPER_DEBIAN_ROOT}/usr/include/aarch64-linux-gnu")
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${TEMPER_BUNDLE_FROM})

set(ZLIB_LIBRARY ${TEMPER_BUNDLE_FROM}/libz.a)
set(PNG_LIBRARY ${TEMPER_BUNDLE_FROM}/libpng16.a)
set(JPEG_LIBRARY ${TEMPER_BUNDLE_FROM}/libjpeg.a)
set(WEBP_LIBRARY ${TEMPER_BUNDLE_FROM}/libwebp.a)
set(WEBP_DEMUX_LIBRARY ${TEMPER_BUNDLE_FROM}/libwebpdemux.a)
set(ZIP_LIBRARY ${TEMPER_BUNDLE_FROM}/libzip.so.4)  # Debian has no static one.
# Debian's Leptonica cannot be linked in part, so it needs the libraries of all its formats.
set(LEPTONICA_LIBRARY lept tiff gif openjp2 jbig Lerc zstd lzma deflate webpmux)
list(TRANSFORM LEPTONICA_LIBRARY REPLACE ".+" "${TEMPER_BUNDLE_FROM}/lib\\0.a")

set(TEMPER_WITH_ONEDNN OFF CACHE BOOL "")
set(TEMPER_BUILD_TESTS OFF CACHE BOOL "")
