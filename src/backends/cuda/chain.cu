// Which ops may share a chain, which of them a strand, and which strands are fused.
#include <string.h>

#include "backends/cuda/ops.cuh"
#include "backends/cuda/quantize.cuh"

namespace moe {
namespace {

// An op that works number by number on a longer row runs alone, in several blocks.
constexpr unsigned LONGEST_ROW = 32768, STRETCH = ROW_THREADS * PART * 2;
// With so few rows a fused strand is spread thin, a warp to each scheduler.
constexpr unsigned FEW_ROWS = 16, THIN_THREADS = 128;

enum { OUT, X, Y };

operand operand_of(const moe_view &view) {
    return {view.data, uint32_t(view.row_stride), uint32_t(view.head_stride)};
}

const float *end_of_row(const moe_view &view, size_t row) {
    return moe_view_at(view, row, view.heads - 1) + view.width;
}

bool is_dense(const moe_view &view) {
    return view.heads == 1 || view.head_stride == view.width;
}

bool in_whole_parts(const moe_view &view) {
    return reinterpret_cast<uintptr_t>(view.data) % sizeof(part) == 0 &&
           (view.row_stride | view.head_stride | view.width) % PART == 0;
}

// Number for number, whatever their heads.
bool coincide(const moe_view &a, const moe_view &b) {
    return a.data == b.data && a.row_stride == b.row_stride &&
           a.heads * a.width == b.heads * b.width &&
           ((is_dense(a) && is_dense(b)) || (a.width == b.width && a.head_stride == b.head_stride));
}

// How two ops depend on each other, from the least to the most.
enum tie { APART, BY_NUMBER, BY_ROW, ACROSS_ROWS };

tie tie_of(const moe_view &a, const moe_view &b, size_t rows) {
    if (!a.data || !b.data || end_of_row(a, rows - 1) <= b.data ||
        end_of_row(b, rows - 1) <= a.data)
        return APART;
    const float *a_end = end_of_row(a, 0), *b_end = end_of_row(b, 0);
    auto both = size_t((a_end > b_end ? a_end : b_end) - (a.data < b.data ? a.data : b.data));
    if (rows > 1 && (a.row_stride != b.row_stride || both > a.row_stride))
        return ACROSS_ROWS;
    return a_end <= b.data || b_end <= a.data ? APART : coincide(a, b) ? BY_NUMBER : BY_ROW;
}

bool writes(const row_op &op, unsigned view) {
    return view == OUT || (view == Y && op.kind == row_kind::QUANTIZE);
}

tie tie_with(const open_chain &open, unsigned earlier, const row_op &op, const moe_view *views) {
    tie most = APART;
    for (unsigned i = 0; i < 3; i++)
        for (unsigned j = 0; j < 3; j++)
            if (writes(open.chain.ops[earlier], i) || writes(op, j))
                most = tie(moe_max(most, tie_of(open.views[earlier][i], views[j], open.rows)));
    return most;
}

size_t numbers_of(const row_op &op) {
    return size_t(op.heads) * op.width;
}

// The strand that an op belongs in, perhaps a new one; MOST_STRANDS if it needs a new chain.
unsigned strand_for(const open_chain &open, const row_op &op, const moe_view *views) {
    const row_chain &chain = open.chain;
    unsigned found = chain.strand_count;
    for (unsigned i = 0; i < chain.count; i++) {
        tie link = tie_with(open, i, op, views);
        if (link == ACROSS_ROWS ||
            (link != APART && found != chain.strand_count && found != chain.ops[i].strand))
            return row_chain::MOST_STRANDS;
        if (link != APART)
            found = chain.ops[i].strand;
    }
    // What follows a `combine` is about to be added to it.
    if (found == chain.strand_count && found &&
        chain.ops[chain.count - 1].kind == row_kind::COMBINE)
        return chain.ops[chain.count - 1].strand;
    return found;
}

// Gives each of a strand's ops its stage, if they all have one.
struct fuser {
    const open_chain &open;
    row_strand &strand;
    const moe_view *numbers = nullptr; // where those in the registers are also kept
    const moe_view *addend = nullptr;  // likewise, once gated
    unsigned next_stage = 0;

    // Whether it may be loaded at the start.
    bool is_fresh(unsigned index, unsigned view) const {
        for (unsigned i = 0; i < index; i++)
            if (tie_of(open.views[i][OUT], open.views[index][view], open.rows) != APART)
                return false;
        return true;
    }

    row_stage stage_of(unsigned index) const {
        const row_op &op = open.chain.ops[index];
        const moe_view *views = open.views[index];
        bool follows = !numbers || coincide(views[X], *numbers);
        bool few = open.rows <= 2 * FEW_ROWS; // with more, so many short blocks would be slower
        switch (op.kind) {
        case row_kind::COMBINE:
            return MIXING;
        case row_kind::GATHER_STREAMS:
        case row_kind::INJECT_STREAMS:
            return open.chain.strand_count == 1 ? MIXING : STAGES;
        case row_kind::ADD:
            if (!op.y_step)
                return STAGES;
            if (numbers && follows)
                return (addend ? coincide(views[Y], *addend) : is_fresh(index, Y)) ? ADDING
                                                                                   : STAGES;
            return (!numbers || coincide(views[Y], *numbers)) && is_fresh(index, X) ? ADDING_TO
                                                                                    : STAGES;
        case row_kind::SILU_GATE:
        case row_kind::SIGMOID_GATE:
            if (!is_fresh(index, Y))
                return STAGES;
            if (op.y_step)
                return follows && strand.ops[ADDING_TO] == strand.NONE &&
                               strand.ops[ROTATING] == strand.NONE
                           ? GATING
                           : STAGES;
            return numbers && op.heads == 1 && coincide(views[OUT], views[X]) && is_fresh(index, X)
                       ? GATING_ADDEND
                       : STAGES;
        case row_kind::NOTE_NONFINITE:
            return follows ? NOTING : STAGES;
        case row_kind::NORM: {
            // A block must hold one head, and no more.
            bool wide =
                op.width == ROW_THREADS * PART ||
                (op.heads == 1 && op.width > WIDEST_FOR_A_WARP && op.width < ROW_THREADS * PART);
            bool usual = op.number == MOE_NORM_RMS && op.y.data;
            return follows && usual && (wide || op.width == WARP * PART) ? NORMING : STAGES;
        }
        case row_kind::ROPE: {
            // A number's partner must lie in the same warp. The angles take the addends' registers.
            bool in_warp = op.width >= 2 * PART && WARP * PART % op.width == 0;
            bool loads = in_whole_parts(views[X]) && in_whole_parts(views[Y]) && is_fresh(index, Y);
            bool adds = strand.ops[ADDING] != strand.NONE || strand.ops[ADDING_TO] != strand.NONE;
            return few && follows && op.number != MOE_PAIRS_ADJACENT && in_warp && loads && !adds
                       ? ROTATING
                       : STAGES;
        }
        case row_kind::KV_STORE:
            return few && follows && moe_kv_type(int(op.a)) == MOE_KV_TYPE_F16 ? STORING : STAGES;
        case row_kind::QUANTIZE:
            return follows && op.width % BLOCK == 0 ? QUANTIZING : STAGES;
        default:
            return STAGES;
        }
    }

    bool take(unsigned index) {
        const row_op &op = open.chain.ops[index];
        row_stage stage = stage_of(index);
        if (stage == STAGES || stage < next_stage || (addend && stage != ADDING) ||
            numbers_of(op) != numbers_of(open.chain.ops[strand.first_op]))
            return false;
        for (unsigned i = strand.first_op; i < index; i++)
            if (tie_with(open, i, op, open.views[index]) > BY_NUMBER)
                return false;
        strand.ops[stage] = uint8_t(index);
        next_stage = stage + 1;
        addend = stage == GATING_ADDEND ? &open.views[index][OUT] : nullptr;
        if (!addend)
            numbers = &open.views[index][stage == NOTING || stage == STORING ? X : OUT];
        return true;
    }
};

void shape_strand(open_chain &open, unsigned which) {
    row_strand &strand = open.chain.strands[which];
    memset(strand.ops, strand.NONE, sizeof strand.ops);
    fuser fusing = {open, strand};
    bool fused = !open.ragged;
    for (unsigned i = strand.first_op; fused && i < open.chain.count; i++)
        fused = open.chain.ops[i].strand != which || fusing.take(i);
    const row_op &first = open.chain.ops[strand.first_op];
    size_t numbers = numbers_of(first);
    if (numbers > LONGEST_ROW || !fused || fusing.addend) {
        bool spread = numbers > LONGEST_ROW && first.kind <= row_kind::GATHER_STREAMS;
        strand.blocks = uint16_t(spread ? moe_min(blocks_for(numbers, STRETCH), 1024) : 1);
        return;
    }
    bool whole_block = strand.ops[NORMING] != strand.NONE &&
                       open.chain.ops[strand.ops[NORMING]].width > WIDEST_FOR_A_WARP;
    strand.threads = whole_block || open.rows > FEW_ROWS ? ROW_THREADS : THIN_THREADS;
    strand.blocks = uint16_t(blocks_for(numbers, strand.threads * PART));
}

bool is_ragged(const row_op &op, const moe_view &out, const moe_view &x, const moe_view &y) {
    switch (op.kind) {
    case row_kind::ROPE:
    case row_kind::ROUTE:
        return false;
    case row_kind::NOTE_NONFINITE:
    case row_kind::QUANTIZE:
        return !in_whole_parts(x);
    case row_kind::INJECT_STREAMS:
    case row_kind::COMBINE:
        return !in_whole_parts(out) || !in_whole_parts(x);
    default:
        return !in_whole_parts(out) || !in_whole_parts(x) || (op.y_step && !in_whole_parts(y));
    }
}

} // namespace

void load_chains(gpu &g) {
    load_kernels(g, chain_kernel_for(false), chain_kernel_for(true), streams_chain_kernel());
}

void end_chain(gpu &g) {
    open_chain &open = g.open;
    if (!open.chain.count)
        return;
    unsigned blocks = 0;
    for (unsigned i = 0; i < open.chain.strand_count; i++) {
        shape_strand(open, i);
        open.chain.strands[i].first_block = uint16_t(blocks);
        blocks += open.chain.strands[i].blocks;
    }
    open.chain.step = g.step;
    open.chain.warms_up = starts_early(g, open.rows * blocks);
    row_kind first = open.chain.ops[0].kind;
    bool streams = open.chain.strands[0].threads &&
                   (first == row_kind::GATHER_STREAMS || first == row_kind::INJECT_STREAMS);
    record(g, streams ? streams_chain_kernel() : chain_kernel_for(open.ragged),
           {{unsigned(open.rows), blocks}, ROW_THREADS, open.shared_bytes}, open.chain);
    memset(&open.chain, 0, sizeof open.chain);
    open.shared_bytes = 0;
    open.ragged = false;
}

void chain_op(gpu &g, row_op op, moe_view shape, moe_view out, moe_view x, moe_view y) {
    size_t numbers = shape.heads * shape.width;
    if (!shape.rows || !numbers || !fits(g, numbers, INT32_MAX, "numbers in a row"))
        return;
    op.out = operand_of(out);
    op.x = operand_of(x);
    op.y = operand_of(y);
    op.heads = uint32_t(shape.heads);
    op.width = uint32_t(shape.width);
    op.y_step = y.width > 1;

    open_chain &open = g.open;
    row_chain &chain = open.chain;
    const moe_view views[] = {out, x, y};
    bool alone = numbers > LONGEST_ROW && op.kind <= row_kind::GATHER_STREAMS;
    // Its streams can then have a block each, which those of the ops before it cannot.
    bool opens = op.kind == row_kind::INJECT_STREAMS;
    bool joins = !alone && !opens && chain.count < row_chain::MOST && open.rows == shape.rows;
    op.strand = joins ? strand_for(open, op, views) : row_chain::MOST_STRANDS;
    if (op.strand == row_chain::MOST_STRANDS) {
        end_chain(g);
        op.strand = 0;
    }
    if (op.strand == chain.strand_count)
        chain.strands[chain.strand_count++].first_op = uint8_t(chain.count);
    open.rows = shape.rows;
    open.ragged |= is_ragged(op, out, x, y);
    memcpy(open.views[chain.count], views, sizeof views);
    chain.ops[chain.count++] = op;
    if (alone)
        end_chain(g);
}

static size_t route_bytes(size_t experts, const moe_routing &routing) {
    return experts * (sizeof(uint64_t) + 2 * sizeof(float)) +
           (routing.groups + routing.top_k) * sizeof(uint32_t);
}

bool supports_route(gpu &g, size_t experts, const moe_routing &routing) {
    return supports(g, route_bytes(experts, routing), g.shared_limit - 2 * sizeof(row_chain),
                    "bytes of shared memory for routing");
}

void chain_route(gpu &g, moe_view selected, moe_view logits, const moe_routing &routing) {
    if (!logits.rows || !supports_route(g, logits.width, routing))
        return;
    if (g.open.shared_bytes)
        end_chain(g);
    chain_op(g, op_of(row_kind::ROUTE), logits, selected, logits, {});
    g.open.shared_bytes = unsigned(route_bytes(logits.width, routing));
    g.open.chain.routing = routing;
}

} // namespace moe
