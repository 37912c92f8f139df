# The program's own objects, linked so that tests/faults/inject.c stands between them and the system.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(injector ${PROJECT_SOURCE_DIR}/tests/faults/inject.c)
  add_executable(moestream_faulty ${injector} $<TARGET_OBJECTS:moestream>)
  add_dependencies(moestream_faulty moestream)
  get_target_property(program_libraries moestream LINK_LIBRARIES)
  target_link_libraries(moestream_faulty PRIVATE ${program_libraries} moe_core)

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${injector})
  file(READ ${injector} source)
  string(REGEX MATCHALL "\n(WRAP|FAIL[A-Z_]*)\\([a-zA-Z0-9_]+" wrapped "${source}")
  list(TRANSFORM wrapped REPLACE ".*\\(" "LINKER:--wrap=")
  target_link_options(moestream_faulty PRIVATE ${wrapped} ${quick_start_options})
endif()
