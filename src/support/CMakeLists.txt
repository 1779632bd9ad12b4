temper_component(support DEPENDS Threads::Threads ${CMAKE_DL_LIBS})
if(WIN32)
  file(GLOB system_sources CONFIGURE_DEPENDS os/windows/*.cpp)
  target_link_libraries(temper_support PUBLIC synchronization)
  # See os/windows/win32.cpp.
  target_link_options(temper_support INTERFACE LINKER:--wrap=_ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)
else()
  file(GLOB system_sources CONFIGURE_DEPENDS os/posix/*.cpp)
endif()
target_sources(temper_support PRIVATE ${system_sources})
temper_hot_sources(dtype.cpp hash.cpp tensor.cpp tensors.cpp)
temper_separate_sources(text.cpp)  # It holds fmt's implementation, which must come before any use.
set_property(SOURCE version.cpp APPEND PROPERTY COMPILE_DEFINITIONS TEMPER_VERSION="${PROJECT_VERSION}")
