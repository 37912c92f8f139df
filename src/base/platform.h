// What the operating system has to offer, and the calls that differ between systems.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MOE_DIRECT_ALIGNMENT = 4096, // of the address, offset and length of a direct read or write
    MOE_HUGE_PAGE = 2 << 20,
};

// Seconds on a clock that never jumps.
double moe_now(void);

// Physical cores that this process may use, within its cgroup's CPU quota.
size_t moe_usable_cores(void);

// Bytes that this process could hold in all: what it has, plus the least that the system and
// each of its cgroups could still give without swapping.
size_t moe_usable_memory(void);

size_t moe_resident_memory(void);
size_t moe_peak_memory(void);

// Hands freed heap memory back to the system.
void moe_trim_heap(void);

// Zeroed, aligned to MOE_HUGE_PAGE, in huge pages where there are any, and not resident until
// touched. NULL when refused.
void *moe_map_pages(size_t bytes);
void moe_unmap_pages(void *pages, size_t bytes);

// Makes transfers on `fd` bypass the page cache, or use it again. False where the file system
// refuses.
bool moe_set_direct(int fd, bool direct);

// Keeps buffered reads of `fd` from fetching more than they ask for.
void moe_disable_readahead(int fd);

// Drops the clean cached pages of a range; a length of 0 reaches to the end of the file.
void moe_drop_cached(int fd, uint64_t offset, uint64_t length);

// $XDG_CACHE_HOME or ~/.cache, joined with `name`: a heap string, or NULL with no home.
char *moe_user_cache_path(const char *name);
