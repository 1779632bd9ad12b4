// The whole C++ API.
#pragma once

#include "temper/engine.h"
#include "temper/error.h"
#include "temper/independence.h"
#include "temper/log.h"
#include "temper/network.h"
#include "temper/options.h"
#include "temper/tensor.h"
