#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../flag_names.h"
#include "commands.h"
#include "report.h"
#include "terminal.h"

static bool reads_directly(const moe_checkup *found) {
    return strcmp(found->io, "buffered") != 0 && !found->compressed;
}

static void put_unless_zero(json_object *out, const char *key, uint64_t value) {
    put(out, key, value ? needed(json_object_new_uint64(value)) : NULL);
}

static double rate_of_all(moe_checkup *const *all, size_t count) {
    double rate = 0;
    for (size_t i = 0; i < count; i++)
        rate += all[i]->disk_rate;
    return rate;
}

static json_object *disk_json(const moe_checkup *found) {
    json_object *part = new_object();
    put_text(part, "path", found->path);
    put_text(part, "medium", found->medium);
    put_count(part, "free_bytes", found->disk_free);
    put(part, "direct_io",
        found->io ? needed(json_object_new_boolean(reads_directly(found))) : NULL);
    put(part, "compressed", needed(json_object_new_boolean(found->compressed)));
    put_text(part, "io", found->io);
    put_real(part, "bytes_s", found->io ? found->disk_rate : NAN);
    put_text(part, "note", WITH_FLAGS(found->disk_note));
    return part;
}

static json_object *gpu_json(const moe_gpu *gpu) {
    json_object *part = new_object();
    put_text(part, "name", gpu->name);
    put_text(part, "device", gpu->device);
    put_unless_zero(part, "available_bytes", gpu->available);
    put(part, "shares_memory", needed(json_object_new_boolean(gpu->shares_memory)));
    put_text(part, "note", WITH_FLAGS(gpu->note));
    return part;
}

// Of the checkups after the first, which are the mirrors', only the disks are shown.
static void print_checkup_json(moe_checkup *const *all, size_t count) {
    const moe_checkup *found = *all;
    json_object *out = new_object();
    put_text(out, "version", moe_version());

    json_object *part = put_object(out, "cpu");
    put_text(part, "isa", found->isa);
    put_count(part, "cores", found->cores);
    put_unless_zero(part, "cgroup_limit_cores", found->core_limit);
    put_real(part, "int8_multiply_adds_s", found->int8_rate);

    part = put_object(out, "memory");
    put_count(part, "total_bytes", found->memory);
    put_count(part, "available_bytes", found->memory_available);
    put_unless_zero(part, "cgroup_limit_bytes", found->memory_limit);
    put_text(part, "huge_pages", found->huge_pages);
    put_real(part, "bytes_s", found->memory_rate);

    put(out, "disk", disk_json(found));
    json_object *mirrors = new_list();
    for (size_t i = 1; i < count; i++)
        append(mirrors, disk_json(all[i]));
    put(out, "mirrors", mirrors);
    put_real(out, "all_disks_bytes_s", rate_of_all(all, count));

    part = put_object(out, "gpu");
    put_text(part, "name", found->gpu);
    put_unless_zero(part, "available_bytes", found->vram_available);
    put_text(part, "note", WITH_FLAGS(found->gpu_note));
    json_object *gpus = new_list();
    for (size_t i = 0; i < found->gpu_count; i++)
        append(gpus, gpu_json(&found->gpus[i]));
    put(out, "gpus", gpus);

    json_object *advice = new_list();
    for (size_t i = 0; i < found->advice_count; i++)
        append(advice, needed(json_object_new_string(WITH_FLAGS(found->advice[i]))));
    put(out, "advice", advice);
    print_json(out);
}

#define ROW(label, format, ...) printf("%-16s " format "\n", label, __VA_ARGS__)

static void print_disk(const char *label, const moe_checkup *found) {
    ROW(label, "%s; %s free", found->path, SIZE_TEXT(found->disk_free));
    if (found->io) {
        ROW("Direct I/O", "%s%s", reads_directly(found) ? "yes, by " : "no: ",
            found->compressed ? "the files are compressed" : found->io);
        ROW("Disk speed", "%.2f GB/s", found->disk_rate / 1e9);
    } else {
        ROW("Disk speed", "not measured: %s", WITH_FLAGS(found->disk_note));
    }
}

static void print_gpus(const moe_checkup *found) {
    if (!found->gpu)
        ROW("GPU", "none: %s", WITH_FLAGS(found->gpu_note));
    for (const moe_gpu *gpu = found->gpus; gpu < found->gpus + found->gpu_count; gpu++) {
        const char *label = gpu->name == found->gpu ? "GPU" : "Other device";
        if (gpu->note)
            ROW(label, "%s: %s", gpu->name, WITH_FLAGS(gpu->note));
        else
            ROW(label, "%s; %s available%s", gpu->name, SIZE_TEXT(gpu->available),
                gpu->shares_memory ? " of the machine's memory" : "");
    }
}

static void print_checkup(moe_checkup *const *all, size_t count) {
    const moe_checkup *found = *all;
    ROW("Instruction set", "%s", found->isa);
    ROW("Cores", "%zu%s; %.0f G int8 multiply-adds/s", found->cores,
        found->core_limit == found->cores ? ", the cgroup's quota" : "", found->int8_rate / 1e9);
    ROW("Memory", "%s available of %s; %.1f GB/s", SIZE_TEXT(found->memory_available),
        SIZE_TEXT(found->memory), found->memory_rate / 1e9);
    ROW("Cgroup limit", "%s", found->memory_limit ? SIZE_TEXT(found->memory_limit) : "none");
    ROW("Huge pages", "%s", found->huge_pages);
    for (size_t i = 0; i < count; i++)
        print_disk(i ? "Mirror" : "Disk", all[i]);
    if (count > 1)
        ROW("All disks", "%.2f GB/s", rate_of_all(all, count) / 1e9);
    print_gpus(found);

    puts(found->advice_count ? "\nTo make this machine faster:"
                             : "\nNo setting holds this machine back.");
    for (size_t i = 0; i < found->advice_count; i++)
        printf("- %s\n", WITH_FLAGS(found->advice[i]));
    puts(
        "A model that fits in memory decodes at the memory's speed, and a larger one at the "
        "disk's:\nit gains from more RAM or a faster SSD. Prefill gains from more cores or a GPU.");
}

int doctor_command(const arguments *given) {
    catch_signals(); // so that Ctrl-C does not leave the disk's test file behind
    moe_error error;
    moe_checkup *all[1 + MAX_REPEATS];
    size_t count = 0, wanted = 1 + given->mirrors.count;
    while (count < wanted && !interrupted() &&
           (all[count] = moe_examine_machine(count ? given->mirrors.items[count - 1] : given->model,
                                             &error)))
        count++;
    int status = interrupted() ? EXIT_INTERRUPTED : EXIT_SUCCESS;
    if (!status && (!count || count < wanted))
        status = fail_with(&error);
    else if (!status)
        (given->json ? print_checkup_json : print_checkup)(all, count);
    while (count)
        moe_free(all[--count]);
    return status;
}
