# Adds the CPU's network executor to a Python module. Its kernels are one source, compiled for each instruction set.
file(GLOB YOLORT_NETWORK_SOURCES CONFIGURE_DEPENDS "${YOLORT_ROOT}/csrc/network/*.cpp")

function(yolort_add_network module)
  target_sources(${module} PRIVATE ${YOLORT_NETWORK_SOURCES})
  # On another processor, OpenVINO runs every network. A compiler's flags do not tell: clang takes x86's anywhere.
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    return()
  endif()
  set(avx2 -mavx2 -mfma)
  set(avx2_vnni ${avx2} -mavxvnni)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512_vnni ${avx512} -mavx512vnni)
  set(avx512_bf16 ${avx512_vnni} -mavx512bf16)
  set(sets avx2 avx2_vnni avx512 avx512_vnni avx512_bf16)
  include(CheckCXXCompilerFlag)
  # They come last and from the least up. Of an inline function that several objects hold, the linker keeps the first.
  foreach(set ${sets})
    list(GET ${set} -1 newest_flag)
    check_cxx_compiler_flag(${newest_flag} YOLORT_COMPILER_HAS_${set})  # AVX-VNNI needs GCC 11, and bf16 GCC 10
    if(NOT YOLORT_COMPILER_HAS_${set})
      continue()
    endif()
    target_compile_definitions(${module} PRIVATE YOLORT_HAS_${set})
    set(target ${module}_${set})
    add_library(${target} STATIC "${YOLORT_ROOT}/csrc/network/kernels/layers.cpp")
    target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:yolort_common,INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_definitions(${target} PRIVATE YOLORT_INSTRUCTION_SET=${set})
    # GCC 12 warns of the undefined vectors in its own intrinsics.
    target_compile_options(${target} PRIVATE ${${set}} -Wno-maybe-uninitialized -Wno-uninitialized -Wno-ignored-attributes ${ARGN})
    target_link_libraries(${module} PRIVATE ${target})
  endforeach()
endfunction()
