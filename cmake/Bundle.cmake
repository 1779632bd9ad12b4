# Makes our binaries independent of the environment that built them, and safe inside other people's processes.
#
# - Each library that a binary takes from the environment is copied into lib/ under a name of our own
#   (libtemper-dnnl.so.3), so that neither ours nor the host's copy can stand in for the other.
# - libstdc++ and libgcc are not copied: a process has room for only one, and we compile with g++ 12 to suit it.
# - conda-forge's oneDNN wants one symbol from a newer libstdc++. libtemper-cxx.so supplies that, declares the versions
#   that oneDNN names, and leaves the rest to the system's library.
#
# This happens after each link, so the build folder is laid out, and behaves, as an installation does.
# The file is both a module and the script that its function runs.

if(NOT CMAKE_SCRIPT_MODE_FILE)
  cmake_path(GET FMT_INCLUDE_DIR PARENT_PATH TEMPER_NATIVE_PREFIX)
  if(EXISTS ${TEMPER_NATIVE_PREFIX}/conda-meta AND NOT CMAKE_CROSSCOMPILING)
    set(TEMPER_BUNDLE_FROM ${TEMPER_NATIVE_PREFIX}/lib)  # A cross build's toolchain file may name another folder.
  endif()
  if(TEMPER_BUNDLE_FROM)
    find_program(TEMPER_PATCHELF patchelf REQUIRED)
  endif()

  if(TEMPER_BUNDLE_FROM AND NOT CMAKE_CROSSCOMPILING)
    set(versions "GLIBCXX_3.4 {};\nCXXABI_1.3 {};\nCXXABI_1.3.15 { global: __cxa_call_terminate; local: *; };\n")
    foreach(minor RANGE 1 30)
      string(APPEND versions "GLIBCXX_3.4.${minor} {};\n")
    endforeach()
    foreach(minor RANGE 1 13)
      string(APPEND versions "CXXABI_1.3.${minor} {};\n")
    endforeach()
    file(CONFIGURE OUTPUT cxx_shim.map CONTENT "${versions}")
    file(CONFIGURE OUTPUT cxx_shim.cpp CONTENT [[
#include <exception>
extern "C" __attribute__((visibility("default"))) void __cxa_call_terminate(void*) { std::terminate(); }
]])
    add_library(temper-cxx SHARED ${PROJECT_BINARY_DIR}/cxx_shim.cpp)
    target_link_options(temper-cxx PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/cxx_shim.map)
    add_custom_command(TARGET temper-cxx POST_BUILD COMMAND ${TEMPER_PATCHELF} --remove-rpath $<TARGET_FILE:temper-cxx>)
  endif()

  # temper_bundle(TARGET [RPATH path])
  # RPATH leads from the binary to lib/. The default suits those in bin/ and lib/.
  function(temper_bundle target)
    cmake_parse_arguments(ARG "" "RPATH" "" ${ARGN})
    if(NOT ARG_RPATH)
      set(ARG_RPATH "$ORIGIN/../lib")
    endif()
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARG_RPATH}")
    target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--gc-sections)
    if(NOT TEMPER_BUNDLE_FROM)
      return()  # The libraries are the system's, and stay there.
    endif()
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
    if(TARGET temper-cxx)
      add_dependencies(${target} temper-cxx)
    endif()
    add_custom_command(
      TARGET ${target} POST_BUILD VERBATIM
      COMMAND ${CMAKE_COMMAND} -DBINARY=$<TARGET_FILE:${target}> -DRPATH=${ARG_RPATH} -DPATCHELF=${TEMPER_PATCHELF}
              -DREADELF=${CMAKE_READELF}
              -DFROM=${TEMPER_BUNDLE_FROM} -DTO=${PROJECT_BINARY_DIR}/lib -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  endfunction()
  return()
endif()

cmake_minimum_required(VERSION 3.25)

function(patchelf)
  execute_process(COMMAND ${PATCHELF} ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" lines "${output}")
  set(patchelf_lines ${lines} PARENT_SCOPE)
endfunction()

# Takes the version off that one symbol, and makes the entry that asked for it repeat an older one. Otherwise auditwheel
# would think that the system has to provide it. patchelf cannot remove such an entry.
function(drop_newer_version library)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${READELF} --version-info ${library} OUTPUT_VARIABLE listing
                  COMMAND_ERROR_IS_FATAL ANY)
  if(NOT listing MATCHES "(0x[0-9a-f]+): +Name: CXXABI_1\\.3\\.15 ")
    return()
  endif()
  set(newer ${CMAKE_MATCH_1})
  string(REGEX MATCH "(0x[0-9a-f]+): +Name: CXXABI_1\\.3 " found "${listing}")
  set(older ${CMAKE_MATCH_1})
  string(REGEX MATCH "gnu\\.version_r[^\n]*\n[^\n]*Offset: (0x[0-9a-f]+)" found "${listing}")
  set(section ${CMAKE_MATCH_1})
  foreach(field IN ITEMS 0 8)  # The hash and the name of an Elf64_Vernaux.
    math(EXPR from "${section} + ${older} + ${field}")
    math(EXPR to "${section} + ${newer} + ${field}")
    execute_process(COMMAND dd if=${library} of=${library} bs=1 count=4 skip=${from} seek=${to} conv=notrunc status=none
                    COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  patchelf(--clear-symbol-version __cxa_call_terminate ${library})
endfunction()

function(copy_library name our_name)
  if(EXISTS ${TO}/${our_name} AND ${TO}/${our_name} IS_NEWER_THAN ${FROM}/${name})
    return()
  endif()
  set(unfinished ${TO}/.${our_name})
  file(COPY_FILE ${FROM}/${name} ${unfinished})
  patchelf(--set-soname ${our_name} ${unfinished})
  if(name MATCHES "^libdnnl")
    drop_newer_version(${unfinished})
    patchelf(--replace-needed libstdc++.so.6 libtemper-cxx.so ${unfinished})
  endif()
  adopt_dependencies(${unfinished} "$ORIGIN")
  file(RENAME ${unfinished} ${TO}/${our_name})
endfunction()

function(adopt_dependencies binary rpath)
  patchelf(--print-needed ${binary})
  list(FILTER patchelf_lines EXCLUDE REGEX "^lib(stdc\\+\\+|gcc_s|.san)\\.")
  set(replacements "")
  foreach(name IN LISTS patchelf_lines)
    if(EXISTS ${FROM}/${name})
      file(REAL_PATH ${FROM}/${name} real)
      cmake_path(GET real FILENAME our_name)
      string(REGEX REPLACE "^lib" "libtemper-" our_name ${our_name})
      copy_library(${name} ${our_name})
      list(APPEND replacements --replace-needed ${name} ${our_name})
    endif()
  endforeach()
  if(replacements)
    patchelf(${replacements} ${binary})
  endif()
  # An RPATH, unlike a RUNPATH, comes before the host's LD_LIBRARY_PATH. Removing first wipes the old one's text.
  patchelf(--remove-rpath ${binary})
  patchelf(--force-rpath --set-rpath ${rpath} ${binary})
endfunction()

file(LOCK ${TO}/.bundle.lock)
adopt_dependencies(${BINARY} ${RPATH})
