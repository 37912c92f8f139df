// The ops that stay within a row, as entries of a chain. rows.comp says what each field is to them.
#include "backends/vulkan/ops.h"
#include "ops/view.h"

static void chain(moe_backend *backend, moe_vk_link link, moe_view to, moe_view x, moe_view y,
                  moe_view z) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    link.op.to = moe_vk_view_of(gpu, to);
    link.op.x = moe_vk_view_of(gpu, x);
    link.op.y = moe_vk_view_of(gpu, y);
    link.op.z = moe_vk_view_of(gpu, z);
    moe_vk_chain_op(gpu, x.rows, link);
}

static moe_vk_link activating(uint32_t kind, moe_activation activation) {
    return (moe_vk_link){kind, activation.kind, {.a = activation.limit, .b = activation.alpha}};
}

static const moe_view NONE;

// One head's numbers, for each of `heads`.
static moe_view for_all_heads(moe_view view, size_t heads) {
    view.heads = heads;
    view.head_stride = 0;
    return view;
}

void moe_vk_copy(moe_backend *backend, moe_view out, moe_view in) {
    chain(backend, (moe_vk_link){.kind = MOE_VK_COPY}, out, in, NONE, NONE);
}

void moe_vk_scale(moe_backend *backend, moe_view x, float factor) {
    chain(backend, (moe_vk_link){.kind = MOE_VK_SCALE, .op.a = factor}, x, x, NONE, NONE);
}

void moe_vk_clamp(moe_backend *backend, moe_view x, float low, float high) {
    chain(backend, (moe_vk_link){.kind = MOE_VK_CLAMP, .op.a = low, .op.b = high}, x, x, NONE,
          NONE);
}

void moe_vk_add(moe_backend *backend, moe_view x, moe_view y, float factor) {
    chain(backend, (moe_vk_link){.kind = MOE_VK_ADD, .op.a = factor}, x, x, y, NONE);
}

void moe_vk_add_bias(moe_backend *backend, moe_view x, const float *bias) {
    moe_vk_add(backend, x, for_all_heads(moe_view_repeated(bias, x.rows, 1, x.width), x.heads), 1);
}

void moe_vk_activate(moe_backend *backend, moe_view x, moe_activation activation) {
    chain(backend, activating(MOE_VK_ACTIVATE, activation), x, x, NONE, NONE);
}

void moe_vk_gate(moe_backend *backend, moe_view out, moe_view value, moe_view gate,
                 moe_activation activation) {
    chain(backend, activating(MOE_VK_GATE, activation), out, value, gate, NONE);
}

void moe_vk_note_nonfinite(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark) {
    chain(backend, (moe_vk_link){.kind = MOE_VK_NOTE_NONFINITE, .op.option = mark},
          moe_view_repeated((const float *)note, x.rows, 1, 1), x, NONE, NONE);
}

static moe_view norm_numbers(const float *numbers, moe_view x, bool grouped) {
    moe_view view = moe_view_repeated(numbers, x.rows, x.heads, x.width);
    return grouped ? view : for_all_heads(view, x.heads);
}

void moe_vk_norm(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm) {
    moe_vk_link link = {.kind = MOE_VK_NORM,
                        .variant = norm->kind,
                        .op.a = norm->epsilon,
                        .op.b = moe_norm_factor(norm)};
    chain(backend, link, out, in, norm_numbers(norm->weight, in, norm->grouped),
          norm_numbers(norm->bias, in, norm->grouped));
}

void moe_vk_rope_angles(moe_backend *backend, moe_view angles, const float *frequencies,
                        float magnitude, size_t lag) {
    moe_vk_link link = {.kind = MOE_VK_ROPE_ANGLES, .op.option = (uint32_t)lag, .op.a = magnitude};
    chain(backend, link, angles, moe_view_repeated(frequencies, angles.rows, 1, angles.width / 2),
          NONE, NONE);
}

static bool supports_rope(moe_backend *backend, moe_view x) {
    return moe_vk_supports(moe_vk_of(backend), x.width, MOE_VK_WIDEST_HEAD, "numbers for RoPE");
}

void moe_vk_check_rope(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs) {
    (void)angles, (void)pairs;
    supports_rope(backend, x);
}

void moe_vk_rope(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs) {
    if (!supports_rope(backend, x))
        return;
    angles.rows = x.rows;
    chain(backend,
          (moe_vk_link){.kind = MOE_VK_ROPE, .variant = pairs, .op.option = (uint32_t)x.width}, x,
          x, angles, NONE);
}

void moe_vk_scale_by_position(moe_backend *backend, moe_view x, float alpha, size_t threshold) {
    moe_vk_link link = {.kind = MOE_VK_SCALE_BY_POSITION, .op.a = alpha, .op.b = (float)threshold};
    chain(backend, link, x, x, NONE, NONE);
}

void moe_vk_combine(moe_backend *backend, moe_view out, moe_view parts,
                    const moe_selected_expert *selected) {
    size_t apart = sizeof *selected / sizeof(float);
    moe_view weights = {moe_floats_after(selected, 1), parts.rows, parts.heads, 1,
                        apart * parts.heads,           apart};
    chain(backend, (moe_vk_link){.kind = MOE_VK_COMBINE, .variant = (uint32_t)parts.heads}, out,
          parts, weights, NONE);
}

void moe_vk_gather_streams(moe_backend *backend, moe_view out, moe_view streams, moe_view gates) {
    chain(backend, (moe_vk_link){.kind = MOE_VK_GATHER_STREAMS, .variant = (uint32_t)streams.heads},
          out, streams, gates, NONE);
}

void moe_vk_inject_streams(moe_backend *backend, moe_view streams, moe_view update,
                           moe_view gates) {
    moe_view by_head = {gates.data, gates.rows, streams.heads, 1, gates.row_stride, 1};
    chain(backend, (moe_vk_link){.kind = MOE_VK_INJECT_STREAMS}, streams, streams,
          for_all_heads(update, streams.heads), by_head);
}

bool moe_vk_supports_kv_quant(moe_vk_gpu *gpu, moe_kv_quant kv_quant) {
    return kv_quant == MOE_KV_F32 ||
           moe_fail(&gpu->error, MOE_ERROR_UNSUPPORTED,
                    "it needs a KV cache of FP8 or FP4, which %s lacks", gpu->base.name);
}

void moe_vk_check_quantize_kv(moe_backend *backend, void *quantized, moe_view in,
                              moe_kv_quant kv_quant) {
    (void)quantized, (void)in;
    moe_vk_supports_kv_quant(moe_vk_of(backend), kv_quant);
}

void moe_vk_quantize_kv(moe_backend *backend, void *quantized, moe_view in, moe_kv_quant kv_quant) {
    if (moe_vk_supports_kv_quant(moe_vk_of(backend), kv_quant))
        moe_vk_copy(backend,
                    moe_view_heads(moe_view_of(quantized, in.rows, in.heads * in.width), in.heads),
                    in);
}

void moe_vk_check_compressed_kv_store(moe_backend *backend, moe_compressed_kv compressed,
                                      moe_view in) {
    (void)in;
    moe_vk_supports_kv_quant(moe_vk_of(backend), compressed.kv_quant);
}

void moe_vk_compressed_kv_store(moe_backend *backend, moe_compressed_kv compressed, moe_view in) {
    moe_vk_link link = {.kind = MOE_VK_COMPRESSED_KV_STORE,
                        .op.cache.offset = compressed.offset,
                        .op.option = (uint32_t)compressed.ratio};
    if (moe_vk_supports_kv_quant(moe_vk_of(backend), compressed.kv_quant))
        chain(backend, link, NONE, in, NONE, NONE);
}
