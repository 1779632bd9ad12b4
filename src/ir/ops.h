// Every operator. A new one is also listed in `op_registry.cpp`.
#pragma once

#include "ir/ops/composites.h"
#include "ir/ops/control.h"
#include "ir/ops/primitives.h"
#include "ir/ops/step.h"
#include "ir/ops/views.h"
