cmake_minimum_required(VERSION 3.22)
project(moestream VERSION 0.3.0 LANGUAGES C
  DESCRIPTION "Runs Mixture-of-Experts language models that are larger than memory")

option(MOE_WERROR "Treat warnings as errors" OFF)
option(MOE_TESTS "Build the tests" OFF)
set(MOE_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
include(GNUInstallDirs)

# A contracted multiply-add rounds differently, so the compiler may never choose one.
set(c_flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wstrict-prototypes
            -Wmissing-prototypes -Wvla)
if(MOE_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(MOE_SANITIZE)
  list(APPEND c_flags -fsanitize=${MOE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MOE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
add_compile_definitions(_GNU_SOURCE MOE_VERSION_TEXT="${PROJECT_VERSION}")
include_directories(include)

include(cmake/system.cmake)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET
  json-c libpcre2-8 libutf8proc libcurl libcrypto libxxhash ${system_libraries})
pkg_check_modules(CODECS REQUIRED libjpeg libpng libwebp libwebpdemux)

# Everything, with its internal symbols visible: what the tests link.
# The paths are relative, since the checkout may itself lie in a folder such as src/api.
file(GLOB_RECURSE core_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS src/*.c)
list(FILTER core_sources EXCLUDE REGEX "^src/(api|cluster/mpi|backends/(cpu|cuda|vulkan))/")
list(FILTER core_sources EXCLUDE REGEX "${other_systems_sources}")
add_library(moe_core STATIC ${core_sources})
target_include_directories(moe_core PUBLIC src)
target_link_libraries(moe_core PUBLIC PkgConfig::DEPS ${CODECS_LINK_LIBRARIES} Threads::Threads m)
list(TRANSFORM CODECS_INCLUDE_DIRS PREPEND -idirafter OUTPUT_VARIABLE codec_headers)
set_source_files_properties(src/image/jpeg.c src/image/png.c src/image/webp.c
  PROPERTIES COMPILE_OPTIONS "${codec_headers}")
include(cmake/cpu.cmake)
include(cmake/cuda.cmake)
include(cmake/vulkan.cmake)
include(cmake/mpi.cmake)
include(cmake/numerics.cmake)
include(cmake/program.cmake)
include(cmake/install.cmake)

if(MOE_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
