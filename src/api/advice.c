#include "api/advice.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/size_text.h"

// Bytes a second. Any NVMe drive reads more than this, and no SATA drive does.
static const double SLOW_DISK = 0.8e9;

static __attribute__((format(printf, 2, 3))) void say(moe_advice *advice, const char *format, ...) {
    if (advice->count == MOE_MOST_ADVICE)
        return;
    va_list values;
    va_start(values, format);
    vsnprintf(advice->text[advice->count++], sizeof *advice->text, format, values);
    va_end(values);
}

static bool is(const char *text, const char *value) {
    return text && strcmp(text, value) == 0;
}

static void advise_on_disk(const moe_checkup *found, moe_advice *advice) {
    if (is(found->medium, "memory")) {
        say(advice, "Keep models on an SSD. This folder lives in RAM, so a model in it takes "
                    "memory twice over.");
        return;
    }
    if (is(found->medium, "network"))
        say(advice, "Keep models on a local SSD. Here every missing expert crosses the network.");
    else if (found->io && found->disk_rate < SLOW_DISK)
        say(advice, "Keep models on an NVMe drive, which reads 2 to 7 GB/s. A model larger than "
                    "memory decodes in proportion to its disk's speed.");
    if (is(found->io, "buffered"))
        say(advice, "Keep models on a file system with direct I/O, such as ext4 or XFS. Here "
                    "every expert is copied through the page cache.");
    if (found->compressed)
        say(advice,
            "Store the model uncompressed, as moestream pack and pull do. Here every expert is "
            "decompressed, and copied through the page cache.");
    if (is(found->io, "pread") && found->uring_forbidden)
        say(advice, "Allow io_uring, which reads with less CPU time. A container's seccomp profile "
                    "or the sysctl kernel.io_uring_disabled forbids it here.");
}

static void advise_on_memory(const moe_checkup *found, moe_advice *advice) {
    bool limited = found->memory_limit && found->memory_limit < found->memory - found->memory / 10;
    size_t most = limited ? found->memory_limit : found->memory;
    if (limited)
        say(advice,
            "Raise the cgroup's memory limit (with Docker, --memory). It allows %s of the %s "
            "installed, and what is added goes to cached experts.",
            moe_size_format(most).text, moe_size_format(found->memory).text);
    if (found->memory_available < most / 2)
        say(advice, "Close other programs. They hold %s that could cache experts.",
            moe_size_format(most - found->memory_available).text);
    if (is(found->huge_pages, "off"))
        say(advice, "Turn on huge pages, which make both reads and kernels cheaper: echo madvise | "
                    "sudo tee /sys/kernel/mm/transparent_hugepage/enabled");
}

void moe_advise(const moe_checkup *found, moe_advice *advice) {
    advice->count = 0;
    if (is(found->isa, "scalar"))
        say(advice, "Use a processor with AVX2 or Arm's dot product; without, the kernels are many "
                    "times slower. In a virtual machine, pass the host's CPU type through.");
    advise_on_disk(found, advice);
    if (!found->gpu && found->gpu_driver)
        say(advice, "Use the GPU. NVIDIA's driver is here, but %s.", found->gpu_note);
    advise_on_memory(found, advice);
    if (found->core_limit && found->core_limit <= found->cores)
        say(advice, "Raise the cgroup's CPU quota (with Docker, --cpus). Prefill speeds up with "
                    "every core.");
}
