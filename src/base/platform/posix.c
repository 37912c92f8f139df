// What is the same on every system.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

double moe_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

size_t moe_physical_memory(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t mapped_length(size_t bytes) {
    return moe_round_up(moe_max(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
}

void *moe_map_pages(size_t bytes) {
    size_t length = mapped_length(bytes);
    char *wide = mmap(NULL, length + MOE_HUGE_PAGE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t lead = moe_round_up((uintptr_t)wide, MOE_HUGE_PAGE) - (uintptr_t)wide;
    if (lead)
        munmap(wide, lead);
    munmap(wide + lead + length, MOE_HUGE_PAGE - lead);
    moe_prefer_huge_pages(wide + lead, length);
    moe_keep_from_children(wide + lead, length);
    return wide + lead;
}

void moe_unmap_pages(void *pages, size_t bytes) {
    if (pages)
        munmap(pages, mapped_length(bytes));
}

// Part of a huge page would not be freed until the system got round to splitting it.
void moe_release_pages(char *start, const char *end) {
    uintptr_t first = moe_round_up((uintptr_t)start, MOE_HUGE_PAGE);
    uintptr_t last = moe_round_down((uintptr_t)end, MOE_HUGE_PAGE);
    if (first < last)
        moe_discard_pages(start + (first - (uintptr_t)start), last - first);
}

size_t moe_resident_bytes_of(const void *pages, size_t bytes) {
    unsigned char flags[4096];
    size_t page = (size_t)sysconf(_SC_PAGESIZE), resident = 0;
    for (size_t done = 0; done < bytes; done += sizeof flags * page) {
        size_t count = moe_min(moe_ceil_div(bytes - done, page), sizeof flags);
        if (!moe_query_pages((const char *)pages + done, count * page, flags))
            break;
        for (size_t i = 0; i < count; i++)
            resident += flags[i] & 1;
    }
    return resident * page;
}

char *moe_user_cache_path(const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return moe_path_join(cache, name);
    char *path;
    return home && *home && asprintf(&path, "%s/.cache/%s", home, name) >= 0 ? path : NULL;
}
