# What differs between Linux and macOS.
if(APPLE)
  set(other_systems_sources "/platform/linux\\.c$|/io/uring_driver\\.c$")
  set(system_libraries "")
else()
  set(other_systems_sources "/platform/macos\\.c$|/io/uring_absent\\.c$")
  set(system_libraries liburing)
endif()
