# The prompt cache is keyed by a hash of every source that can decide a bit of a model's state, so
# that nobody has to remember to raise a version.
if(CMAKE_SCRIPT_MODE_FILE)
  foreach(source ${SOURCES})
    file(SHA256 ${source} hash)
    string(APPEND hashes ${hash})
  endforeach()
  string(SHA256 version "${hashes}")
  file(WRITE ${OUTPUT} "#define MOE_NUMERICS_VERSION \"${version}\"\n")
  return()
endif()

set(numeric_sources "")
foreach(pattern
    base/minifloat.h base/primes.h base/trigonometry.h image/* runtime/vision/*
    quant/* format/gguf_config.c format/gguf_numbers.c format/gguf_table.c
    format/stored.c format/quantization/* text/token_classes.c ops/* backends/* kv/* tables/* nn/*
    models/* runtime/step/forward.c runtime/step/pass.c runtime/step/stage.c
    runtime/step/layer_major.c runtime/step/tiles.c runtime/step/streamed_layers.c runtime/weights.c)
  file(GLOB_RECURSE matches CONFIGURE_DEPENDS src/${pattern})
  # A source that moved away unnoticed could change the bits and leave old entries valid.
  if(NOT matches)
    message(FATAL_ERROR "cmake/numerics.cmake lists src/${pattern}, which does not exist")
  endif()
  list(APPEND numeric_sources ${matches})
endforeach()
set(numerics_header ${PROJECT_BINARY_DIR}/generated/numerics_version.h)
# A placeholder, for tools that read the sources without building them.
if(NOT EXISTS ${numerics_header})
  file(WRITE ${numerics_header} "#define MOE_NUMERICS_VERSION \"\"\n")
endif()
add_custom_command(OUTPUT ${numerics_header}.stamp BYPRODUCTS ${numerics_header}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${numeric_sources}" -DOUTPUT=${numerics_header}
          -P ${CMAKE_CURRENT_LIST_FILE}
  COMMAND ${CMAKE_COMMAND} -E touch ${numerics_header}.stamp
  DEPENDS ${numeric_sources} VERBATIM)
add_custom_target(numerics_version DEPENDS ${numerics_header}.stamp)
add_dependencies(moe_core numerics_version)
target_include_directories(moe_core PRIVATE ${PROJECT_BINARY_DIR}/generated)
