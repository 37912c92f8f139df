#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "report.h"
#include "terminal.h"

static bool reads_directly(const moe_checkup *found) {
    return strcmp(found->io, "buffered") != 0;
}

static void put_unless_zero(json_object *out, const char *key, uint64_t value) {
    put(out, key, value ? needed(json_object_new_uint64(value)) : NULL);
}

static void print_checkup_json(const moe_checkup *found) {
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

    part = put_object(out, "disk");
    put_text(part, "path", found->path);
    put_text(part, "medium", found->medium);
    put_count(part, "free_bytes", found->disk_free);
    put(part, "direct_io",
        found->io ? needed(json_object_new_boolean(reads_directly(found))) : NULL);
    put_text(part, "io", found->io);
    put_real(part, "bytes_s", found->io ? found->disk_rate : NAN);
    put_text(part, "note", found->disk_note);

    part = put_object(out, "gpu");
    put_text(part, "name", found->gpu);
    put_unless_zero(part, "available_bytes", found->vram_available);
    put_text(part, "note", found->gpu_note);

    json_object *advice = new_list();
    for (size_t i = 0; i < found->advice_count; i++)
        append(advice, needed(json_object_new_string(found->advice[i])));
    put(out, "advice", advice);
    print_json(out);
}

#define ROW(label, format, ...) printf("%-16s " format "\n", label, __VA_ARGS__)

static void print_checkup(const moe_checkup *found) {
    ROW("Instruction set", "%s", found->isa);
    ROW("Cores", "%zu%s; %.0f G int8 multiply-adds/s", found->cores,
        found->core_limit == found->cores ? ", the cgroup's quota" : "", found->int8_rate / 1e9);
    ROW("Memory", "%s available of %s; %.1f GB/s", SIZE_TEXT(found->memory_available),
        SIZE_TEXT(found->memory), found->memory_rate / 1e9);
    ROW("Cgroup limit", "%s", found->memory_limit ? SIZE_TEXT(found->memory_limit) : "none");
    ROW("Huge pages", "%s", found->huge_pages);
    ROW("Disk", "%s; %s free", found->path, SIZE_TEXT(found->disk_free));
    if (found->io) {
        ROW("Direct I/O", "%s%s", reads_directly(found) ? "yes, by " : "no: ", found->io);
        ROW("Disk speed", "%.2f GB/s", found->disk_rate / 1e9);
    } else {
        ROW("Disk speed", "not measured: %s", found->disk_note);
    }
    if (found->gpu)
        ROW("GPU", "%s; %s available", found->gpu, SIZE_TEXT(found->vram_available));
    else
        ROW("GPU", "none: %s", found->gpu_note);

    puts(found->advice_count ? "\nTo make this machine faster:"
                             : "\nNo setting holds this machine back.");
    for (size_t i = 0; i < found->advice_count; i++)
        printf("- %s\n", found->advice[i]);
    puts(
        "A model that fits in memory decodes at the memory's speed, and a larger one at the "
        "disk's:\nit gains from more RAM or a faster SSD. Prefill gains from more cores or a GPU.");
}

int doctor_command(const arguments *given) {
    catch_signals(); // so that Ctrl-C does not leave the disk's test file behind
    moe_error error;
    moe_checkup *found = moe_examine_machine(given->model, &error);
    if (!found)
        return fail_with(&error);
    if (!interrupted())
        (given->json ? print_checkup_json : print_checkup)(found);
    moe_free(found);
    return interrupted() ? EXIT_INTERRUPTED : EXIT_SUCCESS;
}
