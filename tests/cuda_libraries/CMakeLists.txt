temper_test(cuda_libraries DEPENDS temper_testing temper_cuda)

# Where the vendor's headers are installed, our own declarations are compared with them.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h PATHS /usr/local/cuda/include)
if(CUDNN_INCLUDE_DIR AND EXISTS ${CUDNN_INCLUDE_DIR}/cublasLt.h)
  set_property(SOURCE vendor_headers_test.cpp PROPERTY COMPILE_OPTIONS -isystem ${CUDNN_INCLUDE_DIR})
  set_property(SOURCE vendor_headers_test.cpp PROPERTY COMPILE_DEFINITIONS TEMPER_HAS_VENDOR_HEADERS)
endif()
