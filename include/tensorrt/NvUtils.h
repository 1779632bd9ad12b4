// Programs before release 10 include this, and few call anything in it.
#pragma once

#include "NvInfer.h"
