# The CPU back end. NAME.simd.c is compiled once for each instruction set of the target, and the
# choice among them is made at run time.
set(cpu_isas scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND cpu_isas avx2 avxvnni avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND cpu_isas neon)
endif()
set(cpu_flags_avx2 -mavx2 -mfma -mf16c)
# Its two instructions are written out, so the compiler need not know them.
set(cpu_flags_avxvnni ${cpu_flags_avx2} -DMOE_ISA_AVX2)
set(cpu_flags_avx512 ${cpu_flags_avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
set(cpu_flags_neon -march=armv8.2-a+dotprod)

get_filename_component(cpu_root ${CMAKE_CURRENT_LIST_DIR}/../src ABSOLUTE)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS ${cpu_root}/backends/cpu/*.c)
set(simd_sources ${cpu_sources})
list(FILTER simd_sources INCLUDE REGEX "\\.simd\\.c$")
# These two are written for one instruction set each.
set(avx2_sources ${cpu_root}/backends/cpu/matmul/affine_rows.c)
set(amx_sources ${cpu_root}/backends/cpu/matmul/amx.c)
list(REMOVE_ITEM cpu_sources ${simd_sources} ${avx2_sources} ${amx_sources})
target_sources(moe_core PRIVATE ${cpu_sources})

foreach(isa ${cpu_isas})
  string(TOUPPER ${isa} upper)
  add_library(moe_cpu_${isa} OBJECT ${simd_sources})
  target_include_directories(moe_cpu_${isa} PRIVATE ${cpu_root})
  target_compile_definitions(moe_cpu_${isa} PRIVATE MOE_ISA_${upper})
  target_compile_options(moe_cpu_${isa} PRIVATE ${cpu_flags_${isa}})
  if(NOT MOE_SANITIZE)
    # Below -O3, register tiles are not unrolled and live on the stack.
    target_compile_options(moe_cpu_${isa} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
  elseif(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # Without it GCC writes no vzeroupper, and the scalar code that follows a kernel crawls.
    target_compile_options(moe_cpu_${isa} PRIVATE -fexpensive-optimizations)
  endif()
  target_sources(moe_core PRIVATE $<TARGET_OBJECTS:moe_cpu_${isa}>)
endforeach()
if(TARGET moe_cpu_avx512)
  target_sources(moe_cpu_avx2 PRIVATE ${avx2_sources})
  target_sources(moe_cpu_avx512 PRIVATE ${amx_sources})
  set_source_files_properties(${amx_sources} PROPERTIES COMPILE_OPTIONS "-mamx-tile;-mamx-int8")
endif()

# Sanitized tests spend most of their time in these kernels, whose tiles stay in registers only
# when they are unrolled and their scopes go unchecked. The scalar build is the same text again,
# and the slow reference of the op tests, so it goes unchecked altogether.
if(MOE_SANITIZE MATCHES "address" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set(sources ${simd_sources})
  list(FILTER sources INCLUDE REGEX "(/attention|block|panels?|patches)\\.simd\\.c$")
  set_source_files_properties(${sources} PROPERTIES
    COMPILE_FLAGS "-O3 -fno-sanitize-address-use-after-scope")
  target_compile_options(moe_cpu_scalar PRIVATE -O3 -fno-sanitize=all)
endif()
