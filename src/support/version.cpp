#include "temper/engine.h"

namespace temper {

std::string_view version() { return TEMPER_VERSION; }

}  // namespace temper
