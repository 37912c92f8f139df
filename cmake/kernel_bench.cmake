# cmake --build build --target kernel_bench
if(MOE_TESTS)
  add_executable(kernel_bench EXCLUDE_FROM_ALL ${cpu_root}/../bench/kernels.c)
  target_link_libraries(kernel_bench PRIVATE moe_test_support)
endif()
