# Run by CPack on the files that it has gathered, to put them where Debian's policy has them.
file(GLOB_RECURSE pages ${CPACK_TEMPORARY_DIRECTORY}/*/moestream.1)
foreach(page ${pages})
  execute_process(COMMAND gzip -9n ${page} COMMAND_ERROR_IS_FATAL ANY)
  get_filename_component(share ${page}/../../.. ABSOLUTE)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  file(RENAME ${share}/doc/moestream/LICENSE ${share}/doc/moestream/copyright)
endforeach()
