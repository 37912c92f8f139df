# Clusters. MPI is linked only by a module that the library loads when it joins one.
set(MOE_MPI AUTO CACHE STRING "Build the MPI module: AUTO, ON or OFF")
set_property(CACHE MOE_MPI PROPERTY STRINGS AUTO ON OFF)

file(RELATIVE_PATH modules_from_program
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/moestream)
set_source_files_properties(src/cluster/transport.c PROPERTIES
  COMPILE_DEFINITIONS MOE_MODULES_FROM_PROGRAM="${modules_from_program}")
target_link_libraries(moe_core PUBLIC ${CMAKE_DL_LIBS})

if(MOE_MPI STREQUAL "AUTO")
  find_package(MPI QUIET COMPONENTS C)
elseif(MOE_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
endif()
if(NOT MPI_C_FOUND)
  message(STATUS "MPI module: off")
  return()
endif()
message(STATUS "MPI module: ${MPI_C_LIBRARIES}")

add_library(moe_mpi MODULE src/cluster/mpi/module.c)
target_include_directories(moe_mpi PRIVATE src)
target_link_libraries(moe_mpi PRIVATE MPI::MPI_C)
set_target_properties(moe_mpi PROPERTIES OUTPUT_NAME moestream-mpi INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(moe_core moe_mpi)
install(TARGETS moe_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/moestream COMPONENT mpi)

# Programs for tests/cluster to start under mpirun. They lie beside the module, which they load.
if(MOE_TESTS)
  file(GLOB job_sources CONFIGURE_DEPENDS tests/cluster/*_job.c)
  foreach(source ${job_sources})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE moestream_static moe_core)
  endforeach()
endif()
