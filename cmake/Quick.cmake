# A build that is made once and only checked, as CI's sanitized and cross builds are, spends little on compiling. Each
# component is one unit, hot sources included, so the templates that its sources share are compiled once. Nothing is
# optimised beyond -Og, which compiles faster than -O0.

option(TEMPER_QUICK "Compile as quickly as possible, for checks only" OFF)
if(TEMPER_QUICK)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  set(CMAKE_CXX_FLAGS_RELEASE -Og)
  set(TEMPER_HOT_OPTIONS "")
  set(TEMPER_COLD_OPTIONS "")
endif()
