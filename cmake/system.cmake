# What differs between Linux and macOS.
if(APPLE)
  set(other_systems_sources "/platform/linux\\.c$|/io/uring_driver\\.c$")
  set(system_libraries "")
  set(export_options "") # hidden visibility is enough, since no static library is linked
  # Homebrew keeps these two out of the search path, since the system has older ones.
  execute_process(COMMAND brew --prefix curl libedit OUTPUT_VARIABLE kegs ERROR_QUIET)
  string(REGEX MATCHALL "[^\n]+" kegs "${kegs}")
  list(APPEND CMAKE_PREFIX_PATH ${kegs})
else()
  set(other_systems_sources "/platform/macos\\.c$|/io/uring_absent\\.c$")
  set(system_libraries liburing)
  set(export_options LINKER:--version-script=${PROJECT_SOURCE_DIR}/packaging/exports.map)
endif()
