# The CUDA back end. AUTO builds it where a CUDA compiler is found.
set(MOE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set_property(CACHE MOE_CUDA PROPERTY STRINGS AUTO ON OFF)

if(MOE_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH PATH_SUFFIXES bin PATHS /usr/local/cuda)
  if(NOT CMAKE_CUDA_COMPILER AND NOT MOE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "MOE_CUDA is on, but nvcc was not found; set CMAKE_CUDA_COMPILER")
  endif()
endif()
target_sources(moe_core PRIVATE src/backends/cuda/descriptor.c)
file(GLOB cuda_sources CONFIGURE_DEPENDS src/backends/cuda/*.cu)
if(NOT MOE_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "CUDA back end: off")
  target_sources(moe_core PRIVATE src/backends/cuda/absent.c)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # The newest is also kept as PTX, which the driver compiles for later GPUs.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE gpu_codes)
  set(architectures 80-real 86-real 89-real 90)
  if(gpu_codes MATCHES "sm_120")
    list(APPEND architectures 120-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures")
endif()
# Linked statically, the runtime looks for the driver only when a GPU is asked for.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
message(STATUS "CUDA back end: ${CMAKE_CUDA_ARCHITECTURES}")

# As on the CPU, the compiler may never choose a multiply-add. A kernel with a stack would make
# the driver set aside device memory for every thread that the GPU can hold.
set(cuda_flags --fmad=false -Xptxas=--warn-on-local-memory-usage,--warn-on-spills
               -Xcompiler=-Wall,-Wextra,-Wshadow,-fno-exceptions,-fno-threadsafe-statics)
if(MOE_WERROR)
  list(APPEND cuda_flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
target_sources(moe_core PRIVATE ${cuda_sources})
set_target_properties(moe_core PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                      CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
target_compile_options(moe_core PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
