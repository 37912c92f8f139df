# The tools of scripts/gpu-check. They, the GPU's tests and a twin of the program can pose as other
# cards: see tests/cuda/other_cards.c.
foreach(tool run_kernels time_ops)
  add_executable(cuda_${tool} tests/cuda/${tool}.c)
  target_link_libraries(cuda_${tool} PRIVATE moe_test_support)
  set_target_properties(cuda_${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endforeach()

add_executable(moestream_posing EXCLUDE_FROM_ALL $<TARGET_OBJECTS:moestream>)
get_target_property(program_libraries moestream LINK_LIBRARIES)
target_link_libraries(moestream_posing PRIVATE ${program_libraries})
set_target_properties(moestream_posing PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)

add_library(moe_other_cards OBJECT tests/cuda/other_cards.c)
target_include_directories(moe_other_cards PRIVATE src)
target_include_directories(moe_other_cards SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
foreach(call DeviceGetAttribute HostRegister HostUnregister HostGetDevicePointer MemcpyBatchAsync)
  target_link_options(moe_other_cards INTERFACE -Wl,--wrap=cuda${call})
endforeach()
foreach(program moestream_posing cuda_run_kernels cuda_time_ops cuda_device_io cuda_queue
                cuda_real_sizes ops_conformance ops_cuda_order)
  target_link_libraries(${program} PRIVATE moe_other_cards)
endforeach()
