#include <algorithm>
#include <set>
#include <sstream>
#include <thread>

#include "cli/commands.h"
#include "serve/http_server.h"
#include "support/boundary.h"
#include "support/cores.h"
#include "support/files.h"
#include "support/log.h"
#include "support/os/memory.h"
#include "support/os/process.h"
#include "support/os/signals.h"

namespace temper::cli {
namespace {

/// A file's own name may hold `=`, so an argument that names a file is that file.
std::pair<std::string, std::filesystem::path> name_and_path(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || os::exists(argument))
    return {std::filesystem::path(argument).stem().string(), argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

std::string read_token(const std::string& path) {
  std::istringstream file;
  try {
    file.str(read_file(path));
  } catch (const Error& error) {
    fail(Code::kFile, "{}: the token file cannot be read: {}", printable(path), error.what());
  }
  std::string token;
  file >> token;
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (token.starts_with(kByteOrderMark)) token.erase(0, kByteOrderMark.size());
  const bool is_plain = std::all_of(token.begin(), token.end(), [](char c) { return c > ' ' && c <= '~'; });
  if (std::string more; token.empty() || !is_plain || file >> more)
    fail(Code::kInvalidArgument, "{}: the token file must hold one word of printable ASCII", printable(path));
  return token;
}

serve::ServerOptions server_options(const ServeArguments& arguments) {
  serve::ServerOptions options = arguments.server;
  for (const std::string& argument : arguments.engines) {
    const auto [name, path] = name_and_path(argument);
    if (name.empty() || name.find('/') != std::string::npos || quote(name) != '"' + name + '"')
      throw UsageError(text("{} cannot be a model's name in a URL; give one as NAME=ENGINE", quote(name)));
    if (!options.engines.emplace(name, path).second)
      throw UsageError(text("two models are named {}; name them as NAME=ENGINE", quote(name)));
  }
  if (options.port > 65535) throw UsageError("--port must be at most 65535");
  const serve::ModelOptions& model = options.model;
  if (model.contexts < 1 || model.max_batch < 1 || model.max_queue < 1 || model.timeout_seconds <= 0)
    throw UsageError("--contexts, --max-batch, --max-queue and --timeout must be above 0");
  if (model.max_sequences < 1 || model.max_state_bytes < 1 || model.sequence_timeout_seconds <= 0)
    throw UsageError("--max-sequences, --max-state-bytes and --sequence-timeout must be above 0");
  if (!arguments.token_file.empty()) options.token = read_token(arguments.token_file);
  return options;
}

void load_all(const serve::ServerOptions& options, serve::ModelSet& models) {
  std::set<std::string> known;
  for (const auto& entry : options.engines) {
    const Engine engine = models.load(entry.first);
    for (const TensorInfo& port : engine.inputs())
      for (size_t axis = 1; axis < port.shape.size(); ++axis)
        if (port.shape[axis] < 0) known.insert(port.dim_names[axis]);
  }
  for (const auto& entry : options.model.buckets)
    if (!known.contains(entry.first))
      fail(Code::kInvalidArgument, "--pad: no input has a dimension {} after its first; there are: {}",
           quote(entry.first), known.empty() ? "none" : printable(join(known, ", ")));
}

void reload_all(serve::ModelSet& models) {
  for (const auto& entry : models.states()) {
    if (entry.second == serve::ModelState::kUnloaded) continue;
    try {
      models.load(entry.first);
    } catch (const Error& error) {
      log(LogLevel::kError, "{} keeps its old engine: {}", entry.first, error.what());
    }
  }
}

}  // namespace

void serve_command(const ServeArguments& arguments) {
  const serve::ServerOptions options = server_options(arguments);
  // By default there are eight arenas for each processor, and each grows as reloads move the workers through them.
  os::limit_heap_arenas(available_cores());
  os::hold_server_signals();
  os::raise_open_file_limit();

  serve::ModelSet models(options);
  serve::Routes routes(options, models);
  const serve::HttpServer server(options, routes);
  log(LogLevel::kInfo, "listening on http://{}:{}",
      options.host.find(':') == std::string::npos ? options.host : "[" + options.host + "]", server.port());
  load_all(options, models);

  while (os::wait_for_server_signal() == os::ServerSignal::kReload) reload_all(models);
  log(LogLevel::kInfo, "finishing the requests in hand");
}

}  // namespace temper::cli
