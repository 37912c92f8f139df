file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.c)
add_library(moe_api OBJECT ${api_sources})
target_link_libraries(moe_api PRIVATE moe_core)

# The library twice over. Whatever links either sees the public header and nothing else.
add_library(moestream_shared SHARED $<TARGET_OBJECTS:moe_api>)
add_library(moestream_static STATIC $<TARGET_OBJECTS:moe_api>)
foreach(library moestream_shared moestream_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE moe_core)
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
endforeach()
# Raise SOVERSION in each release that changes a struct or a function of the header.
set_target_properties(moestream_shared PROPERTIES
  OUTPUT_NAME moestream EXPORT_NAME moestream
  SOVERSION 1)
target_link_options(moestream_shared PRIVATE ${export_options})

# Linked statically, so that the program can be copied anywhere. Of src/ it includes only base/.
file(GLOB_RECURSE app_sources CONFIGURE_DEPENDS app/*.c)
list(FILTER app_sources EXCLUDE REGEX "${other_systems_sources}")
add_executable(moestream ${app_sources})
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
target_link_libraries(moestream PRIVATE moestream_static moe_core PkgConfig::EDIT)
include(cmake/server.cmake)

# The tests start the program thousands of times. Relocating the sanitizers' tables, and searching
# a second copy of their runtime for leaks, would be a seventh of a short run.
if(MOE_SANITIZE STREQUAL "address,undefined" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set(quick_start_options -no-pie -static-libubsan)
endif()
target_link_options(moestream PRIVATE ${quick_start_options})
