pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(moe_test_support STATIC ${support_sources})
target_include_directories(moe_test_support PUBLIC tests)
target_link_libraries(moe_test_support PUBLIC moe_core PkgConfig::CMOCKA)
target_compile_definitions(moe_test_support PRIVATE MOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# tests/base/test_json.c becomes the program and test base_json.
file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE ".*/([^/]+)/test_([^/]+)\\.c$" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE moe_test_support)
  if(name MATCHES "^api_")
    target_link_libraries(${name} PRIVATE moestream_static)
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

# The longest start first, so that no core is left with one at the end.
set_tests_properties(ops_conformance cpu_matmul ops_cuda_order PROPERTIES COST 100)

# Drawing the ops' inputs and comparing their outputs takes as long as the ops do, and only those
# need checking. Their buffers still come from the sanitizer's heap.
if(MOE_SANITIZE MATCHES "address")
  file(GLOB scaffolding tests/support/op_*.c)
  set_source_files_properties(${scaffolding} tests/support/random_matrix.c tests/cpu/test_matmul.c
    PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(api_mock_device PRIVATE -Wl,--wrap=moe_cuda_create)
endif()

add_executable(kernel_bench EXCLUDE_FROM_ALL bench/kernels.c)
target_link_libraries(kernel_bench PRIVATE moe_test_support)

include(cmake/fuzz.cmake)
include(cmake/faults.cmake)
