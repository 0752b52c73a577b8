# What only the tests need: the CUDA sources built for the emulator, the plugins' C++ test, and a sanitised module.
cmake_minimum_required(VERSION 3.24)
project(yolort_tests LANGUAGES CXX)
include(../../cmake/Host.cmake)
include(../../cmake/Network.cmake)

set_source_files_properties(${YOLORT_CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
add_library(emulated OBJECT emulator/emulator.cpp ${YOLORT_CUDA_SOURCES})
target_include_directories(emulated BEFORE PUBLIC emulator)
target_link_libraries(emulated PUBLIC yolort_common Threads::Threads)

pybind11_add_module(_emulated NO_EXTRAS emulated_module.cpp)
target_include_directories(_emulated PRIVATE ../../python)
target_compile_options(_emulated PRIVATE -O1)
target_link_libraries(_emulated PRIVATE emulated)

if(TENSORRT_INCLUDE_DIR)
  add_executable(plugin_test plugin_test.cpp ${YOLORT_PLUGIN_SOURCES} ${YOLORT_CPU_SOURCES})
  target_include_directories(plugin_test SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
  target_compile_options(plugin_test PRIVATE -O1)
  target_link_libraries(plugin_test PRIVATE emulated ${CMAKE_DL_LIBS})
endif()

# The module again, with only the CPU twins, under AddressSanitizer and UndefinedBehaviorSanitizer.
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
pybind11_add_module(_C NO_EXTRAS ../../python/module.cpp ../../python/bind_network.cpp ${YOLORT_CPU_SOURCES} ${common_sources})
target_include_directories(_C PRIVATE $<TARGET_PROPERTY:yolort_common,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(_C PRIVATE -O1 -g1 ${sanitizers})
yolort_add_network(_C -O1 -g1 ${sanitizers} -DYOLORT_UNROLL=)  # unrolled and instrumented, it takes minutes to compile
target_link_options(_C PRIVATE ${sanitizers})
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY sanitised)
if(TARGET _C_amx_bf16)  # its tiles are emulated
  target_include_directories(_C BEFORE PRIVATE emulator)
  target_include_directories(_C_amx_bf16 BEFORE PRIVATE emulator)
endif()
