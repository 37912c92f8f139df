# A project of its own, for scripts/test-neon: digest.c and the CPU back end, with none of the
# libraries that the rest of moestream needs.
cmake_minimum_required(VERSION 3.22)
project(digest LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_STANDARD 11)
add_compile_options(-ffp-contract=off -fno-math-errno -ffunction-sections -Wall -Wextra -Werror)
add_compile_definitions(_GNU_SOURCE MOE_SOURCE_DIR="${root}")
include_directories(${root}/include ${root}/src ${root}/tests)

set(sources base/arena base/error base/platform/linux base/platform/posix base/pool
            quant/codebooks quant/dequantize quant/matrix)
list(TRANSFORM sources REPLACE .+ ${root}/src/\\0.c)
add_library(moe_core STATIC ${sources})
include(${root}/cmake/cpu.cmake)

set(sources op_attention_cases op_cases op_matrix_cases op_quantized_kv_cases op_recurrent_cases
            op_rig random_matrix testing)
list(TRANSFORM sources REPLACE .+ ${root}/tests/support/\\0.c)
add_executable(digest digest.c ${sources})
# Dropping the functions that nothing calls also drops their need for other files and libraries.
target_link_libraries(digest PRIVATE moe_core m -pthread -static -Wl,--gc-sections)
