// The shapes that the kernels cannot run, for the dry run to find.
#include "backends/cuda/ops.cuh"

namespace moe {

const moe_ops *shape_checks() {
    static constexpr moe_ops CHECKS = [] {
        moe_ops checks = {};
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
        checks.compressed_attention = [](moe_backend *backend, moe_view, moe_view q,
                                         const moe_compressed_attention *) {
            supports_compressed_attention(enter(backend), q.width);
        };
        return checks;
    }();
    return &CHECKS;
}

} // namespace moe
