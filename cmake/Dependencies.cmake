# Third-party libraries. They come from the environment that environment.yml describes.

find_package(Threads REQUIRED)

# fmt and xxHash are each compiled into one source file of ours, so neither is needed at run time.
find_path(FMT_INCLUDE_DIR fmt/base.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
include_directories(SYSTEM ${FMT_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
