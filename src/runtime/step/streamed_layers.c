#include "runtime/step/streamed_layers.h"

#include <stdlib.h>

#include "runtime/weights.h"

struct moe_streamed {
    moe_reader *reader;
    moe_layer_range layers;
    size_t count, submitted, landed;
    struct {
        size_t layer;
        moe_read read;
    } matrices[]; // in layer order
};

static size_t buffer_bytes(const moe_bound_model *model, moe_layer_range layers) {
    size_t most = 0, bytes = 0, layer = SIZE_MAX;
    for (const moe_resident *next = model->residents;
         next < model->residents + model->resident_count; next++) {
        if (!moe_is_streamed(next, layers))
            continue;
        bytes = (next->layer == layer ? bytes : 0) + moe_resident_bytes(next, false);
        layer = next->layer;
        most = moe_max(most, bytes);
    }
    return most;
}

size_t moe_streamed_bytes(const moe_bound_model *model, moe_layer_range layers) {
    return 2 * buffer_bytes(model, layers);
}

moe_streamed *moe_streamed_open(const moe_bound_model *model, moe_layer_range layers, char *memory,
                                moe_reader *reader, moe_error *error) {
    size_t count = 0, buffer = buffer_bytes(model, layers), layer = SIZE_MAX;
    for (size_t i = 0; i < model->resident_count; i++)
        count += moe_is_streamed(&model->residents[i], layers);
    moe_streamed *self = calloc(1, sizeof *self + count * sizeof self->matrices[0]);
    if (!self) {
        moe_fail_memory(error);
        return NULL;
    }
    self->reader = reader;
    self->layers = layers;
    char *place = memory;
    for (const moe_resident *next = model->residents; self->count < count; next++) {
        if (!moe_is_streamed(next, layers))
            continue;
        if (next->layer != layer)
            place = memory + next->layer % 2 * buffer;
        self->matrices[self->count].layer = layer = next->layer;
        moe_place_on_host(next, place, &self->matrices[self->count++].read);
        place += moe_resident_bytes(next, false);
    }
    return self;
}

void moe_streamed_close(moe_streamed *streamed) {
    free(streamed);
}

double moe_streamed_await(moe_streamed *streamed, size_t layer, moe_error *error) {
    size_t last = moe_max(layer + 1, streamed->layers.first);
    if (streamed->landed && streamed->matrices[streamed->landed - 1].layer > layer)
        moe_streamed_settle(streamed); // a loop has turned back
    while (streamed->landed == streamed->submitted && streamed->submitted < streamed->count &&
           streamed->matrices[streamed->submitted].layer < layer)
        streamed->landed = ++streamed->submitted;
    while (streamed->submitted < streamed->count &&
           streamed->matrices[streamed->submitted].layer <= last)
        moe_reader_submit(streamed->reader, &streamed->matrices[streamed->submitted++].read, true);
    if (layer < streamed->layers.first)
        return 0;
    double start = moe_now();
    while (streamed->landed < streamed->submitted &&
           streamed->matrices[streamed->landed].layer <= layer)
        moe_reader_wait(streamed->reader, &streamed->matrices[streamed->landed++].read, error);
    return moe_now() - start;
}

void moe_streamed_settle(moe_streamed *streamed) {
    for (size_t i = streamed->landed; i < streamed->submitted; i++)
        moe_reader_cancel(streamed->reader, &streamed->matrices[i].read);
    for (size_t i = streamed->landed; i < streamed->submitted; i++)
        moe_reader_wait(streamed->reader, &streamed->matrices[i].read, &(moe_error){0});
    streamed->submitted = streamed->landed = 0;
}
