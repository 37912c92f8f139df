#include "experts/expert_layout.h"

enum { EXTENTS = MOE_EXPERT_EXTENTS, DEVICE_ALIGNMENT = 256 };
_Static_assert((int)EXTENTS <= (int)MOE_READ_RANGES, "one read must be able to fetch an expert");

static const moe_extent *extent_of(const moe_stored_expert *expert, size_t index) {
    return &moe_expert_tensor(expert, index / MOE_PLANES)->extent[index % MOE_PLANES];
}

static bool precedes(const moe_extent *a, const moe_extent *b) {
    return a->file != b->file ? a->file < b->file : a->offset < b->offset;
}

static size_t sort_extents(const moe_stored_expert *expert, size_t order[EXTENTS]) {
    size_t count = 0;
    for (size_t index = 0; index < moe_expert_tensors(expert) * MOE_PLANES; index++) {
        if (!extent_of(expert, index)->bytes)
            continue;
        size_t place = count++;
        for (; place && precedes(extent_of(expert, index), extent_of(expert, order[place - 1]));
             place--)
            order[place] = order[place - 1];
        order[place] = index;
    }
    return count;
}

moe_expert_layout moe_host_layout(const moe_stored_expert *expert, moe_read *read, char *memory) {
    moe_expert_layout layout = {0};
    moe_range ranges[EXTENTS], *last = NULL;
    size_t order[EXTENTS], starts[EXTENTS], count = 0;
    for (size_t i = 0, extents = sort_extents(expert, order); i < extents; i++) {
        const moe_extent *extent = extent_of(expert, order[i]);
        moe_range range = moe_range_around(extent->file, extent->offset, extent->bytes);
        if (last && last->file == range.file &&
            range.offset <= last->offset + moe_range_room(*last)) {
            last->bytes = moe_max(last->bytes, range.offset + range.bytes - last->offset);
        } else {
            starts[count] = layout.bytes;
            last = &ranges[count++];
            *last = range;
        }
        layout.offset[order[i] / MOE_PLANES][order[i] % MOE_PLANES] =
            starts[count - 1] + (extent->offset - last->offset);
        layout.bytes = starts[count - 1] + moe_range_room(*last);
    }
    if (read)
        for (read->count = 0; read->count < count; read->count++) {
            read->ranges[read->count] = ranges[read->count];
            read->ranges[read->count].to = memory + starts[read->count];
        }
    return layout;
}

moe_expert_layout moe_device_layout(const moe_stored_expert *expert) {
    moe_expert_layout layout = {0};
    for (size_t index = 0; index < moe_expert_tensors(expert) * MOE_PLANES; index++) {
        layout.offset[index / MOE_PLANES][index % MOE_PLANES] = layout.bytes;
        layout.bytes += moe_round_up(extent_of(expert, index)->bytes, DEVICE_ALIGNMENT);
    }
    return layout;
}

moe_expert moe_expert_at(const moe_stored_expert *expert, const moe_expert_layout *layout,
                         const char *memory) {
    moe_matrix matrices[MOE_EXPERT_MATRICES];
    for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++) {
        matrices[m] = expert->matrix[m].matrix;
        for (size_t plane = 0; plane < MOE_PLANES; plane++)
            if (expert->matrix[m].extent[plane].bytes)
                matrices[m].plane[plane] = memory + layout->offset[m][plane];
    }
    moe_bias biases[MOE_EXPERT_MATRICES] = {0};
    for (size_t m = 0; expert->bias && m < MOE_EXPERT_MATRICES; m++)
        if (expert->bias[m].matrix.rows)
            biases[m] = (moe_bias){memory + layout->offset[MOE_EXPERT_MATRICES + m][MOE_CODES],
                                   expert->bias[m].matrix.encoding};
    return (moe_expert){matrices[MOE_GATE],  matrices[MOE_UP],  matrices[MOE_DOWN],
                        biases[MOE_GATE],    biases[MOE_UP],    biases[MOE_DOWN],
                        expert->interleaved, expert->transposed};
}

void moe_slot_sizes(const moe_expert_locations *expert_locations, size_t layers, bool device,
                    size_t *bytes) {
    for (size_t layer = 0; layer < layers; layer++) {
        bytes[layer] = 0;
        for (size_t e = 0; e < expert_locations[layer].count; e++) {
            const moe_stored_expert *expert = &expert_locations[layer].experts[e];
            moe_expert_layout layout =
                device ? moe_device_layout(expert) : moe_host_layout(expert, NULL, NULL);
            bytes[layer] = moe_max(bytes[layer], layout.bytes);
        }
    }
    // Layers that differ only in how their planes straddle blocks get one size, so that they can
    // use each other's slots.
    size_t straddling = (size_t)2 * MOE_EXPERT_MATRICES * MOE_PLANES * MOE_DIRECT_ALIGNMENT;
    for (size_t layer = 0; layer < layers; layer++) {
        size_t own = bytes[layer];
        for (size_t other = 0; own && other < layers; other++)
            if (bytes[other] <= own + straddling)
                bytes[layer] = moe_max(bytes[layer], bytes[other]);
    }
}
