pkg_check_modules(HTTP REQUIRED IMPORTED_TARGET libmicrohttpd)
target_link_libraries(moestream PRIVATE PkgConfig::HTTP Threads::Threads)

# The page's files, as a table of strings in a header.
set(page_type.html text/html)
set(page_type.css text/css)
set(page_type.js text/javascript)
set(page_type.svg image/svg+xml)
set(page_table "")
file(GLOB page_files CONFIGURE_DEPENDS app/server/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
foreach(file ${page_files})
  cmake_path(GET file FILENAME name)
  cmake_path(GET file EXTENSION extension)
  string(REPLACE "/page/index.html" "/" path "/page/${name}")
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND page_table
    "{\"${path}\", \"${page_type${extension}}; charset=utf-8\", \"${bytes}\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/page_files.h @ONLY CONTENT
  "static const struct { const char *path, *type, *text; } PAGE_FILES[] = {\n@page_table@};\n")
target_include_directories(moestream SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
