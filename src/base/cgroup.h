// The limits that Linux control groups, version 1 or 2, put on this process.
#pragma once

#include <stddef.h>

// `proc` is the process's folder, "/proc/self" outside tests. A parent group's limit binds too.
// All return SIZE_MAX where nothing limits. A limit that cannot be read counts as none: sandboxes
// hide these files, and a model must still run there.

size_t moe_cgroup_memory_limit(const char *proc);

// Bytes that may still be charged, counting page cache as free since it can be reclaimed.
size_t moe_cgroup_memory_left(const char *proc);

// The CPU quota in whole cores, rounded up.
size_t moe_cgroup_cores(const char *proc);
