pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(moe_test_support STATIC ${support_sources})
target_include_directories(moe_test_support PUBLIC tests)
target_link_libraries(moe_test_support PUBLIC moe_core PkgConfig::CMOCKA)
target_compile_definitions(moe_test_support PRIVATE MOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# tests/base/test_json.c becomes the program and test base_json.
file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c)
if(NOT has_vulkan OR APPLE)
  list(FILTER test_sources EXCLUDE REGEX "/tests/vulkan/")
endif()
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

if(has_vulkan AND NOT APPLE)
  target_link_libraries(vulkan_driver PRIVATE moestream_static)
  target_link_options(vulkan_driver PRIVATE -Wl,--wrap=moe_vk_load,--wrap=moe_vk_may_have_gpu)
  add_test(NAME vulkan_conformance COMMAND ops_conformance --brief vulkan)
  set(other_vulkan_tests vulkan_chains vulkan_driver vulkan_weight_types)
  set_tests_properties(vulkan_conformance ${other_vulkan_tests} PROPERTIES
    SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "Validation Error")
  # The layers' own pass over a shader takes longer than the driver's, so only one test has it.
  set(validated VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
                VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
  set_tests_properties(vulkan_conformance PROPERTIES ENVIRONMENT "${validated}")
  set_tests_properties(${other_vulkan_tests} PROPERTIES
    ENVIRONMENT "${validated};VK_LAYER_DISABLES=VK_VALIDATION_FEATURE_DISABLE_SHADERS_EXT")
endif()

add_executable(kernel_bench EXCLUDE_FROM_ALL bench/kernels.c)
target_link_libraries(kernel_bench PRIVATE moe_test_support)

if(CMAKE_CUDA_COMPILER_LOADED)
  include(cmake/cuda_tests.cmake)
endif()
include(cmake/fuzz.cmake)
include(cmake/faults.cmake)
