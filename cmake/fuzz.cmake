# The harnesses of tests/fuzz, with a copy of the server that calls a fake engine.
file(GLOB harness_sources CONFIGURE_DEPENDS tests/fuzz/*.c app/*.c app/server/*.c app/platform/*.c
  app/cli/arguments.c app/cli/option_*.c)
list(FILTER harness_sources EXCLUDE REGEX "/(test_[^/]*|libfuzzer)\\.c$|${other_systems_sources}")
add_library(moe_harnesses STATIC ${harness_sources})
target_link_libraries(moe_harnesses PUBLIC moe_test_support moestream_static PkgConfig::HTTP)
target_include_directories(moe_harnesses SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
foreach(name session_new session_free start next cancel score embed model_activity)
  target_compile_definitions(moe_harnesses PRIVATE moe_${name}=fake_${name})
endforeach()
target_link_libraries(fuzz_properties PRIVATE moe_harnesses)

# scripts/fuzz builds this, with clang.
add_executable(fuzzer EXCLUDE_FROM_ALL tests/fuzz/libfuzzer.c)
target_link_libraries(fuzzer PRIVATE moe_harnesses)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
