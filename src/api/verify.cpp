#include "temper/verify.h"

#include "api/state.h"
#include "compiler/verify.h"
#include "support/boundary.h"

namespace temper {

Verification verify(const Engine& engine, const TensorMap& inputs, const VerifyOptions& options) {
  const OpenSource* const model = options.source && !options.source->is_engine() ? &options.source->state() : nullptr;
  return guarded(
      [&] { return verify_run(loaded_of(engine), inputs, [&] { return engine.run(inputs); }, model, options); });
}

}  // namespace temper
