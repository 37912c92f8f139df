# The Vulkan back end. AUTO builds it where glslc and Vulkan's headers are found. The loader is
# opened at run time, so nothing is linked.
set(MOE_VULKAN AUTO CACHE STRING "Build the Vulkan back end: AUTO, ON or OFF")
set_property(CACHE MOE_VULKAN PROPERTY STRINGS AUTO ON OFF)

set(vulkan_folder ${PROJECT_SOURCE_DIR}/src/backends/vulkan)
set(has_vulkan OFF)
if(MOE_VULKAN)
  find_program(MOE_GLSLC glslc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin)
  find_path(MOE_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
  if(MOE_GLSLC AND MOE_VULKAN_HEADERS)
    set(has_vulkan ON)
  elseif(NOT MOE_VULKAN STREQUAL "AUTO")
    message(FATAL_ERROR "MOE_VULKAN is on, but glslc or Vulkan's headers were not found; "
                        "scripts/setup installs them")
  endif()
endif()
message(STATUS "Vulkan back end: ${has_vulkan}")
if(NOT has_vulkan)
  target_sources(moe_core PRIVATE ${vulkan_folder}/absent.c)
  return()
endif()

# GLSL has no enums, so the values that shaders need are read from the C headers.
set(shader_folder ${PROJECT_BINARY_DIR}/generated/shaders)
set(constants "")
set(headers "")
foreach(header quant/types.h ops/activation.h ops/attention.h ops/experts.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${header})
  file(READ src/${header} text)
  string(REGEX REPLACE "//[^\n]*|\\\\\n" "" text "${text}")
  string(APPEND headers "${text}")
endforeach()
string(REGEX MATCHALL " X\\([A-Z0-9_]+, [0-9]+" types "${headers}")
list(TRANSFORM types REPLACE " X\\((.+), (.+)" "#define MOE_\\1 \\2u")
string(REGEX MATCHALL "#define MOE_(GELU|NORMAL)_[^\n]+" numbers "${headers}")
list(APPEND constants ${types} ${numbers})
foreach(enum moe_activation_kind moe_norm_kind moe_kv_type moe_pairs moe_scoring)
  string(REGEX MATCH "{[^{}=]+} ${enum}" members "${headers}")
  string(REGEX MATCHALL "MOE_[A-Z0-9_]+" members "${members}")
  foreach(member ${members})
    list(FIND members ${member} value)
    list(APPEND constants "#define ${member} ${value}u")
  endforeach()
endforeach()
list(JOIN constants "\n" constants)
file(CONFIGURE OUTPUT ${shader_folder}/shader_constants.glsl @ONLY CONTENT "@constants@\n")

# Cooperative matrices: Khronos's where both the compiler and the headers have them, else NVIDIA's.
file(WRITE ${shader_folder}/probe.comp
  "#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
execute_process(COMMAND ${MOE_GLSLC} --target-env=vulkan1.2 -o probe.spv probe.comp
  WORKING_DIRECTORY ${shader_folder} RESULT_VARIABLE refused ERROR_QUIET)
file(STRINGS ${MOE_VULKAN_HEADERS}/vulkan/vulkan_core.h declared REGEX "VK_KHR_cooperative_matrix 1")
set(matrices "")
if(declared AND NOT refused)
  set(matrices -DMOE_VK_KHR_MATRICES)
endif()

# Makes NAME.inc, the SPIR-V of SOURCE.comp as a C initializer. Drivers optimize it themselves.
function(add_shader name source)
  set(output ${shader_folder}/${name}.inc)
  add_custom_command(OUTPUT ${output} DEPFILE ${output}.d
    DEPENDS ${vulkan_folder}/shaders/${source}.comp
    COMMAND ${MOE_GLSLC} --target-env=vulkan1.2 -mfmt=c -I ${shader_folder} ${matrices} ${ARGN}
            -MD -MF ${output}.d -o ${output} ${vulkan_folder}/shaders/${source}.comp VERBATIM)
  set(shaders ${shaders} ${output} PARENT_SCOPE)
endfunction()

file(GLOB shader_sources CONFIGURE_DEPENDS ${vulkan_folder}/shaders/*.comp)
foreach(source ${shader_sources})
  cmake_path(GET source STEM name)
  add_shader(${name} ${name})
endforeach()
# A module may not so much as mention an instruction that the device lacks.
add_shader(product_vector_dot product_vector -DINTEGER_DOT)
add_shader(product_tiles_dot product_tiles -DINTEGER_DOT)
add_custom_target(shaders DEPENDS ${shaders})

file(GLOB_RECURSE vulkan_sources CONFIGURE_DEPENDS ${vulkan_folder}/*.c)
list(FILTER vulkan_sources EXCLUDE REGEX "/absent\\.c$|${other_systems_sources}")
target_sources(moe_core PRIVATE ${vulkan_sources})
set_source_files_properties(${vulkan_folder}/matrices.c PROPERTIES COMPILE_OPTIONS "${matrices}")
set_source_files_properties(${vulkan_folder}/spirv.c PROPERTIES OBJECT_DEPENDS "${shaders}"
  INCLUDE_DIRECTORIES ${shader_folder})
target_include_directories(moe_core SYSTEM PUBLIC ${MOE_VULKAN_HEADERS})
target_link_libraries(moe_core PUBLIC ${CMAKE_DL_LIBS})
