// What the operating system has to offer. The calls that differ between systems are made in
// platform/linux.c and platform/macos.c.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

enum {
    MOE_DIRECT_ALIGNMENT = 4096, // of the address, offset and length of a direct read or write
    MOE_HUGE_PAGE = 2 << 20,
    MOE_COMPRESSED_EXTENT = 128 << 10, // which a read of any byte of it brings into the page cache
};

// Seconds on a clock that never jumps.
double moe_now(void);

// Physical cores that this process may use, within its cgroup's CPU quota.
size_t moe_usable_cores(void);

// Lets this process use every core that its cgroup allows.
void moe_unbind_from_cores(void);
// The same for processes of one machine that may use the same cores.
uint64_t moe_hash_of_cores(void);

// Writes the running program's path, or nothing where it is unknown, and returns `path`.
const char *moe_program_path(char *path, size_t room);

// How long the calling thread has been ready to run and not running, or 0 if the system does not
// say.
double moe_seconds_without_core(void);

bool moe_has_arm_dot_product(void);
// Asks the system to let this process use the AMX of a processor that has it.
bool moe_enable_amx(void);

// The limits of this process's cgroups; SIZE_MAX where there is none.
typedef struct {
    size_t memory, cores;
} moe_quota;
moe_quota moe_process_quota(void);

size_t moe_physical_memory(void);

// The least that the system and each of this process's cgroups could still give without swapping.
size_t moe_free_memory(void);
// What the process holds that the system cannot take back, as it can the pages of its code.
size_t moe_anonymous_memory(void);

// Bytes that this process could hold in all.
static inline size_t moe_usable_memory(void) {
    return moe_anonymous_memory() + moe_free_memory();
}

size_t moe_resident_memory(void);
size_t moe_peak_memory(void);

// Hands freed heap memory back to the system.
void moe_trim_heap(void);

// Zeroed, aligned to MOE_HUGE_PAGE, in huge pages where there are any, and not resident until
// touched. NULL when refused.
void *moe_map_pages(size_t bytes);
void moe_unmap_pages(void *pages, size_t bytes);

// Both are for memory from moe_map_pages. The first gives the whole huge pages between two
// addresses back to the system; they are zero when next touched.
void moe_release_pages(char *start, const char *end);
size_t moe_resident_bytes_of(const void *pages, size_t bytes);

// Their parts that differ between systems. Bit 0 of each flag tells whether a page is resident.
void moe_discard_pages(void *pages, size_t bytes);
bool moe_query_pages(const void *pages, size_t bytes, unsigned char *flags);

void moe_prefer_huge_pages(void *pages, size_t bytes);

// A fork during a direct read into private memory can corrupt it, unless the child gets no copy.
void moe_keep_from_children(void *pages, size_t bytes);

typedef enum { MOE_HUGE_PAGES_ABSENT, MOE_HUGE_PAGES_OFF, MOE_HUGE_PAGES_ON } moe_huge_pages;
moe_huge_pages moe_huge_page_state(void);

// What a file or folder is kept on.
typedef enum { MOE_MEDIUM_DISK, MOE_MEDIUM_MEMORY, MOE_MEDIUM_NETWORK } moe_medium;
moe_medium moe_medium_of(const char *path);

bool moe_system_has_uring(void);

// Makes transfers on `fd` bypass the page cache, or use it again. False where the file system
// refuses.
bool moe_set_direct(int fd, bool direct);

// Whether the file's system may compress it. Direct reads of what is compressed succeed, but go
// through the page cache.
bool moe_may_be_compressed(int fd);
// Whether it has.
bool moe_is_compressed(int fd);
// For a file that is still empty. It leaves errno alone if `fd` is -1.
void moe_keep_uncompressed(int fd);

// Keeps buffered reads of `fd` from fetching more than they ask for.
void moe_disable_readahead(int fd);

// Drops the clean cached pages of a range; a length of 0 reaches to the end of the file.
void moe_drop_cached(int fd, uint64_t offset, uint64_t length);

// Both set errno when they fail. Space is reserved only where the file system knows how.
bool moe_sync_data(int fd);
bool moe_reserve_space(int fd, uint64_t bytes);

typedef struct {
    struct timespec modified, changed;
} moe_file_times;
moe_file_times moe_times_of(const struct stat *status);

// $XDG_CACHE_HOME or ~/.cache, joined with `name`: a heap string, or NULL with no home.
char *moe_user_cache_path(const char *name);
