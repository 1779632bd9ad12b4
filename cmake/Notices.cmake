# Installs the licences of the libraries that are compiled into our binaries or lie beside them, each in a folder of
# share/doc/temper/third-party. A build on the system's libraries bundles none, and leaves this to its packager.

set(notices share/doc/temper/third-party)

# install_notices(CONDA_PREFIX package...)
function(install_notices prefix)
  foreach(package IN LISTS ARGN)
    file(GLOB records ${prefix}/conda-meta/${package}-[0-9]*.json)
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
endfunction()

set(header_libraries cli11 fmt indicators libboost-headers libhwy nlohmann_json xxhash)
set(image_libraries libjpeg-turbo libpng libwebp-base libzlib)
if(WIN32)
  install_notices(${TEMPER_NATIVE_PREFIX} ${header_libraries})
  install_notices(${TEMPER_WINDOWS_CONDA} ${image_libraries} vc14_runtime)
  install(FILES /usr/share/doc/libstb-dev/copyright DESTINATION ${notices}/stb)
  install(FILES /usr/share/doc/mingw-w64-common/copyright DESTINATION ${notices}/mingw-w64)
elseif(TEMPER_DEBIAN_ROOT)
  install_notices(${TEMPER_NATIVE_PREFIX} ${header_libraries} dlpack onnxruntime-cpp)
  install(DIRECTORY ${TEMPER_DEBIAN_ROOT}/usr/share/doc/ DESTINATION ${notices} FILES_MATCHING PATTERN copyright
          PATTERN examples EXCLUDE)
elseif(TARGET temper-cxx)
  install_notices(${TEMPER_NATIVE_PREFIX} ${header_libraries} ${image_libraries} bzip2 dlpack leptonica libzip onednn
                  onnxruntime-cpp openssl)
endif()
