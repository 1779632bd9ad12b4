// The whole C++ API.
#pragma once

#include "temper/devices.h"
#include "temper/engine.h"
#include "temper/error.h"
#include "temper/files.h"
#include "temper/images.h"
#include "temper/independence.h"
#include "temper/inspect.h"
#include "temper/log.h"
#include "temper/network.h"
#include "temper/option_list.h"
#include "temper/options.h"
#include "temper/profiler.h"
#include "temper/source.h"
#include "temper/states.h"
#include "temper/tensor.h"
#include "temper/verify.h"
