#include "cli/files/zip.h"

#include <zip.h>

#include <array>
#include <memory>

#include "support/fail.h"

namespace temper::cli {
namespace {

[[noreturn]] void fail_in_archive(const zip_error_t& error) {
  const int code = zip_error_code_zip(&error);
  if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (code == ZIP_ER_COMPNOTSUPP || code == ZIP_ER_ENCRNOTSUPP || code == ZIP_ER_NOPASSWD)
    fail(Code::kUnsupported, "the .npz archive is encrypted, or compressed otherwise than with deflate");
  fail(Code::kInvalidArgument, "the .npz archive is damaged or cut short");
}

/// The content grows as data arrives, so a false size in the archive reserves nothing.
ZipMember read_member(zip_t* zip, zip_uint64_t index) {
  const char* name = zip_get_name(zip, index, 0);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(zip, index, 0), zip_fclose);
  if (name == nullptr || !file) fail_in_archive(*zip_get_error(zip));
  ZipMember member{name};
  std::array<char, 65536> block{};
  while (const zip_int64_t count = zip_fread(file.get(), block.data(), block.size())) {
    if (count < 0) fail_in_archive(*zip_file_get_error(file.get()));
    member.content.append(block.data(), count);
  }
  return member;
}

}  // namespace

std::vector<ZipMember> unzip(std::string_view archive) {
  zip_error_t error{};
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> source(
      zip_source_buffer_create(archive.data(), archive.size(), 0, &error), zip_source_free);
  const std::unique_ptr<zip_t, decltype(&zip_discard)> zip(
      source ? zip_open_from_source(source.get(), ZIP_RDONLY, &error) : nullptr, zip_discard);
  if (!zip) fail_in_archive(error);
  zip_source_keep(source.get());  // The archive has taken over our reference.
  std::vector<ZipMember> members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip.get(), 0); ++index)
    members.push_back(read_member(zip.get(), index));
  return members;
}

}  // namespace temper::cli
