file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/cpu/*.c)
target_sources(moe_core PRIVATE ${cpu_sources})
