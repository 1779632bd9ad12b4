# A script: writes OUTPUT, a C++ file that holds the text of each of FILES under its path relative to ROOT.

set(entries "")
foreach(file IN LISTS FILES)
  file(READ ${file} text)
  file(RELATIVE_PATH path ${ROOT} ${file})
  string(APPEND entries "      {\"${path}\", R\"temper_source(${text})temper_source\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"backends/cuda/device_sources.h\"

std::span<const temper::cuda::DeviceSource> temper::cuda::device_sources() {
  static constexpr DeviceSource kSources[] = {
${entries}  };
  return kSources;
}
")
