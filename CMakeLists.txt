cmake_minimum_required(VERSION 3.24)
project(yolort LANGUAGES CXX)

set(YOLORT_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
set(YOLORT_TENSORRT AUTO CACHE STRING "Build the TensorRT plugins: AUTO, ON or OFF")

include(cmake/Host.cmake)
include(cmake/Cuda.cmake)
include(cmake/Network.cmake)

pybind11_add_module(_C NO_EXTRAS python/module.cpp python/bind_network.cpp ${YOLORT_CPU_SOURCES})
target_link_libraries(_C PRIVATE yolort_common Threads::Threads)
install(TARGETS _C DESTINATION yolort)
# A checkout refuses a module that was compiled from other sources than its own.
add_custom_target(sources_digest ALL "${Python_EXECUTABLE}" -I "${PROJECT_SOURCE_DIR}/yolort/_checkout.py" > sources.sha256)
add_dependencies(sources_digest _C)
install(FILES "${CMAKE_BINARY_DIR}/sources.sha256" DESTINATION yolort)

if(TARGET yolort_cuda)
  target_link_libraries(_C PRIVATE yolort_cuda)
  target_compile_definitions(_C PRIVATE YOLORT_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
                                        YOLORT_CUDA_ARCHITECTURES="${YOLORT_ARCHITECTURE_TEXT}")
endif()

if(YOLORT_TENSORRT AND TARGET yolort_cuda AND TENSORRT_INCLUDE_DIR)
  # Only the headers are needed: the library finds TensorRT in the process that loads it.
  add_library(yolort_plugins SHARED ${YOLORT_PLUGIN_SOURCES})
  target_include_directories(yolort_plugins SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(yolort_plugins PRIVATE yolort_cuda ${CMAKE_DL_LIBS})
  target_link_options(yolort_plugins PRIVATE "LINKER:-z,nodelete")  # TensorRT's registry keeps pointers into it
  install(TARGETS yolort_plugins DESTINATION yolort)

  # For the GPU check: the plugins' C++ test, on device memory.
  find_package(CUDAToolkit QUIET)
  if(EXISTS "${PROJECT_SOURCE_DIR}/tests/native/plugin_test.cpp" AND TARGET CUDA::cudart_static)
    add_executable(plugin_test EXCLUDE_FROM_ALL tests/native/plugin_test.cpp ${YOLORT_CPU_SOURCES})
    target_compile_definitions(plugin_test PRIVATE YOLORT_ON_DEVICE)
    target_include_directories(plugin_test SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
    target_link_libraries(plugin_test PRIVATE yolort_plugins yolort_common CUDA::cudart_static)
  endif()
elseif(YOLORT_TENSORRT STREQUAL "ON")
  message(FATAL_ERROR "The plugins need nvcc and NvInferRuntime.h. Install TensorRT's headers or set TENSORRT_ROOT.")
endif()

yolort_add_network(_C)  # last, for the order of linking
