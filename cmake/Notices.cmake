# Installs the licences of the libraries that are compiled into our binaries or lie beside them, each in a folder of
# share/doc/temper/third-party. A build on the system's libraries bundles none, and leaves this to its packager.

if(NOT TARGET temper-cxx)
  return()
endif()

set(notices share/doc/temper/third-party)
foreach(package IN ITEMS bzip2 cli11 dlpack fmt indicators leptonica libabseil libboost-headers libhwy libjpeg-turbo
                         libpng libprotobuf libwebp-base libzip libzlib nlohmann_json onednn onnxruntime-cpp openssl
                         xxhash)
  file(GLOB records ${TEMPER_NATIVE_PREFIX}/conda-meta/${package}-[0-9]*.json)
  if(NOT records)
    continue()
  endif()
  # The texts are not in the environment, but in the package as it was unpacked.
  list(GET records 0 record)
  file(READ ${record} description)
  string(JSON unpacked ERROR_VARIABLE is_unknown GET "${description}" extracted_package_dir)
  if(EXISTS ${unpacked}/info/licenses)
    install(DIRECTORY ${unpacked}/info/licenses/ DESTINATION ${notices}/${package})
  else()
    install(CODE "message(WARNING \"The licence of ${package} is left out, since conda's cache of it is gone\")")
  endif()
endforeach()
