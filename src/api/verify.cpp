#include "temper/verify.h"

#include "api/state.h"
#include "compiler/made_up_steps.h"
#include "compiler/samples.h"
#include "compiler/verify.h"
#include "support/boundary.h"

namespace temper {

Verification verify(const Engine& engine, std::span<const TensorMap> steps, const VerifyOptions& options) {
  const OpenSource* const model = options.source && !options.source->is_engine() ? &options.source->state() : nullptr;
  return guarded([&] {
    Context context = engine.create_context();
    return verify_steps(context.state(), steps, model, options);
  });
}

Verification verify(const Engine& engine, const TensorMap& inputs, const VerifyOptions& options) {
  if (engine.states().empty() || !options.expected.empty()) return verify(engine, std::span(&inputs, 1), options);
  guarded([&] { in_graph_order(engine.inputs(), inputs); });  // None may be missing.
  return verify(engine, make_up_steps(engine, {}, inputs), options);
}

std::vector<TensorMap> make_up_steps(const Engine& engine, const Profile& sizes, const TensorMap& first) {
  return guarded([&] { return made_up_steps(loaded_of(engine), sizes, first); });
}

}  // namespace temper
