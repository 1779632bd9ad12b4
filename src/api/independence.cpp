#include "temper/independence.h"

#include "analysis/independence.h"
#include "api/state.h"
#include "support/boundary.h"

namespace temper {

std::optional<std::string> obstacle_to_batching(const Engine& engine) {
  if (!engine.states().empty()) return "the engine has states";
  return guarded([&] { return obstacle_to_batching(engine.state().loaded->outline()); });
}

std::optional<PaddingObstacle> obstacle_to_padding(const Engine& engine, const std::string& dim) {
  if (!engine.states().empty()) return PaddingObstacle{"the engine has states"};
  return guarded([&]() -> std::optional<PaddingObstacle> {
    const Graph& graph = engine.state().loaded->outline();
    const std::optional<std::string> reason = obstacle_to_padding(graph, dim);
    if (!reason) return std::nullopt;
    return PaddingObstacle{*reason, has_mask(graph, dim)};
  });
}

}  // namespace temper
