#include "models/inkling2/convolution.h"

#include <math.h>
#include <stdio.h>

#include "nn/rollback_log.h"

// Both kinds of taps of a dynamic convolution begin with the current token. GGUF turns the static
// ones round, but not the projection.
static void bind_dynamic(moe_binder *binder, moe_inkling_convolution *self, moe_names module,
                         size_t width) {
    char hub[MOE_NAME_BYTES], gguf[MOE_NAME_BYTES];
    snprintf(hub, sizeof hub, "%s.static_w", module.hub);
    if (binder->checkpoint->gguf_tensors)
        moe_bind_vector(binder, &self->taps, module, width, self->kernel_size,
                        MOE_TRANSPOSED_AND_FLIPPED);
    else
        moe_bind_vector(binder, &self->taps, MOE_NAMES(hub, ""), self->kernel_size, width,
                        MOE_AS_STORED);
    snprintf(hub, sizeof hub, "%s.weight_proj", module.hub);
    snprintf(gguf, sizeof gguf, "%s_proj", module.gguf);
    moe_bind_sensitive(binder, &self->tap_projection, MOE_NAMES(hub, gguf),
                       self->dynamic_heads * self->kernel_size, binder->architecture->hidden);
}

void moe_inkling_convolution_bind(moe_binder *binder, moe_inkling_convolution *convolution,
                                  moe_names module, size_t width) {
    if (convolution->dynamic_heads)
        bind_dynamic(binder, convolution, module, width);
    else
        moe_bind_vector(binder, &convolution->taps, module, width, convolution->kernel_size,
                        MOE_AS_STORED);
    for (size_t i = 0; i < moe_loop_runs(binder->architecture->loop, binder->layer); i++)
        convolution->state_offset[i] =
            moe_bind_recurrent(binder, (convolution->kernel_size - 1) * width * sizeof(float));
}

void moe_inkling_convolve(moe_step *step, const moe_inkling_convolution *convolution, moe_view out,
                          moe_view in, moe_view dynamic_taps) {
    size_t heads = convolution->dynamic_heads, taps = convolution->kernel_size * (heads ? 2 : 1);
    moe_step_convolve(
        step, out, in,
        &(moe_convolution){
            .weights = convolution->taps,
            .kernel_size = convolution->kernel_size,
            .dilation = 1,
            .row_weights = heads ? moe_view_heads(dynamic_taps, heads) : (moe_view){0},
            .newest_first = heads,
            .state_offset = step->state.recurrent + convolution->state_offset[step->iteration]});
    MOE_OP(step, add, out, in, 1);
    MOE_OP(step, scale, out, 1 / sqrtf((float)taps + 1));
}
