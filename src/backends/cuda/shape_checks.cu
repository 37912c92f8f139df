// The shapes that the kernels cannot run, for the dry run to find.
#include "backends/cuda/ops.cuh"

namespace moe {

const moe_ops *shape_checks() {
    static constexpr moe_ops CHECKS = [] {
        moe_ops checks = {};
        checks.kv_store = [](moe_backend *backend, moe_kv, moe_view) {
            if (backend->int8_kv)
                moe_fail(&enter(backend).error, MOE_ERROR_UNSUPPORTED,
                         "it needs an 8-bit KV cache, which %s lacks", backend->name);
        };
        checks.attention = [](moe_backend *backend, moe_view out, moe_view q,
                              const moe_attention *) {
            if (backend->precision == MOE_PRECISION_FAST)
                supports_flash_attention(enter(backend), q.width, out.width);
        };
        checks.route = [](moe_backend *backend, moe_selected_expert *, moe_view logits,
                          const moe_routing *routing) {
            supports_route(enter(backend), logits.width, *routing);
        };
        checks.delta_rule = [](moe_backend *backend, moe_view, const moe_delta *delta) {
            supports_recurrence(enter(backend), delta->k.width);
        };
        checks.ssm_scan = [](moe_backend *backend, moe_view, const moe_ssm *ssm) {
            supports_recurrence(enter(backend), ssm->b.width);
        };
        checks.select_rows = [](moe_backend *backend, moe_index_lists,
                                const moe_index_search *search) {
            supports_selection(enter(backend), search->keys.width);
        };
        checks.compressed_attention = [](moe_backend *backend, moe_view, moe_view q,
                                         const moe_compressed_attention *) {
            supports_compressed_attention(enter(backend), q.width);
        };
        return checks;
    }();
    return &CHECKS;
}

} // namespace moe
