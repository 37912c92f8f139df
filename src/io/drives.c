// Load balancing and failover among the drives that hold copies of a model.
#include <math.h>

#include "io/queue.h"

// A drive's rate is that of the last so many bytes. A shorter piece tells only of its latency.
static const double REMEMBERED_BYTES = 16 << 20;
// A drive that once stalled would else be passed over, and so never be timed again.
static const double LONGEST_REST = 1; // seconds
enum { LEAST_TIMED = 64 << 10 };

// Bytes a second. One that has read nothing yet counts as fast, so that it is tried.
static double rate_of(const moe_drive *drive) {
    return drive->seconds > 0 ? drive->bytes / drive->seconds : 1e10;
}

static double finish_of(const moe_drive *drive, size_t bytes) {
    return (double)(drive->bytes_under_way + bytes) / rate_of(drive);
}

// The piece goes where it will finish first. If that drive is full, a slower one takes it, unless
// all the rest would be done before it.
moe_file_copy *moe_choose_copy(moe_reader *reader, size_t bytes, size_t backlog, size_t window,
                               double now) {
    moe_file_copy *end = reader->copies + reader->copy_count, *chosen = NULL;
    double fastest = 0, together = 0, soonest = INFINITY;
    size_t ahead = 0;
    for (moe_file_copy *copy = reader->copies; copy < end; copy++) {
        if (copy->dropped)
            continue;
        if (!copy->drive->bytes_under_way && now - copy->drive->since > LONGEST_REST)
            return copy;
        fastest = fmax(fastest, rate_of(copy->drive));
        together += rate_of(copy->drive);
        soonest = fmin(soonest, finish_of(copy->drive, bytes));
        ahead += copy->drive->bytes_under_way;
    }
    double latest = fmax(soonest, (double)(ahead + bytes + backlog) / together);
    for (moe_file_copy *copy = reader->copies; copy < end; copy++) {
        const moe_drive *drive = copy->drive;
        bool open = (double)drive->bytes_under_way < (double)window * (rate_of(drive) / fastest);
        if (!copy->dropped && open && finish_of(drive, bytes) <= latest &&
            (!chosen || finish_of(drive, bytes) < finish_of(chosen->drive, bytes)))
            chosen = copy;
    }
    return chosen;
}

void moe_drive_begin(moe_drive *drive, size_t bytes, double now) {
    if (!drive->bytes_under_way)
        drive->since = now;
    drive->bytes_under_way += bytes;
}

void moe_drive_end(moe_drive *drive, size_t bytes, double now) {
    drive->bytes_under_way -= bytes;
    if (bytes >= LEAST_TIMED) {
        double kept = REMEMBERED_BYTES / (REMEMBERED_BYTES + (double)bytes);
        drive->bytes = kept * drive->bytes + (double)bytes;
        drive->seconds = kept * drive->seconds + now - drive->since;
    }
    drive->since = now;
}

bool moe_drop_copy(moe_reader *reader, moe_file_copy *copy, const moe_error *why) {
    size_t others = 0;
    for (size_t i = 0; i < reader->copy_count; i++)
        others += &reader->copies[i] != copy && !reader->copies[i].dropped;
    if (others && !copy->dropped) {
        copy->dropped = true;
        moe_fail(&reader->note, MOE_ERROR_IO, "going on without one copy of the model: %s",
                 why->message);
    }
    return others;
}
