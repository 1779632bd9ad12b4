# What a build for Windows does differently. `scripts/windows` supplies the environment.

set(TEMPER_WINDOWS_CONDA "" CACHE PATH "A win-64 environment with libpng, libjpeg-turbo, libwebp-base and zlib")
set(TEMPER_STB_INCLUDE_DIR /usr/include/stb CACHE PATH "The folder of stb_image.h")

add_compile_definitions(_WIN32_WINNT=0x0A00 NOMINMAX NOGDI WIN32_LEAN_AND_MEAN BOOST_SYSTEM_USE_UTF8)
# g++ spills vectors with aligned moves, although on Windows it aligns the stack only to 16 bytes.
add_compile_options(-Wa,-muse-unaligned-vector-move,-mbig-obj -pipe)
# None of MinGW's DLLs is needed, and threads get the stack that they have on Linux.
add_link_options(-static LINKER:--stack,8388608 $<$<CONFIG:Release>:-s>)

# GNU's archiver and linker take minutes, since their time grows with the square of an object's inline functions. LLD
# also writes import libraries as Microsoft's linker does.
find_program(TEMPER_LLD ld.lld REQUIRED)
find_program(TEMPER_LLVM_AR NAMES llvm-ar llvm-ar-14 REQUIRED)
# Debian's g++ ignores -fuse-ld, so LLD takes the place of the program that starts the linker.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/linker/collect2 CONTENT "#!/bin/sh\nexec ${TEMPER_LLD} \"$@\"\n"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
add_link_options(-B${PROJECT_BINARY_DIR}/linker)
set(CMAKE_CXX_ARCHIVE_CREATE "${TEMPER_LLVM_AR} qcsT <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")

set(CMAKE_SHARED_LIBRARY_PREFIX_CXX "")
set(CMAKE_IMPORT_LIBRARY_PREFIX_CXX "")
set(CMAKE_IMPORT_LIBRARY_SUFFIX_CXX .lib)

# The libraries of images are the command's alone. They were built with Microsoft's compiler, and lie beside it.
set(conda ${TEMPER_WINDOWS_CONDA}/Library)
include_directories(BEFORE SYSTEM ${conda}/include)
foreach(variable IN ITEMS ZLIB_INCLUDE_DIR PNG_PNG_INCLUDE_DIR JPEG_INCLUDE_DIR)
  set(${variable} ${conda}/include)
endforeach()
set(ZLIB_LIBRARY ${conda}/bin/zlib.dll)
set(PNG_LIBRARY ${conda}/bin/libpng16.dll)
set(JPEG_LIBRARY ${conda}/bin/jpeg8.dll)
set(WEBP_LIBRARY ${conda}/bin/libwebp.dll)
set(WEBP_DEMUX_LIBRARY ${conda}/bin/libwebpdemux.dll)
install(PROGRAMS ${ZLIB_LIBRARY} ${PNG_LIBRARY} ${JPEG_LIBRARY} ${WEBP_LIBRARY} ${WEBP_DEMUX_LIBRARY}
                 ${conda}/bin/libsharpyuv.dll ${conda}/bin/vcruntime140.dll DESTINATION bin)

# No library is renamed, and there are no run paths.
function(temper_bundle target)
  target_link_options(${target} PRIVATE LINKER:--gc-sections)
endfunction()

# temper_export_c_api(TARGET)
# Only the C API leaves a DLL, since no two compilers for Windows agree on C++. The .def file is installed too.
function(temper_export_c_api target)
  get_target_property(stem ${target} OUTPUT_NAME)
  set(exports "LIBRARY ${stem}.dll\nEXPORTS\n")
  foreach(header IN ITEMS c_api.h plugin_abi.h)
    set(header ${PROJECT_SOURCE_DIR}/include/temper/${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(READ ${header} declarations)
    string(REGEX MATCHALL "\nTEMPER_API [^(]*" functions "${declarations}")
    foreach(function IN LISTS functions)
      string(REGEX MATCH "temper_[a-z0-9_]+$" name "${function}")
      string(APPEND exports "  ${name}\n")
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT ${stem}.def CONTENT "${exports}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${stem}.def)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${stem}.def DESTINATION lib)
endfunction()
