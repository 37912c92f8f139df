// Activation functions, as ops/activation.h defines them.

struct moe_vk_activation {
    uint kind;
    float limit, alpha;
};

// x sigmoid(y). The bound keeps the power finite.
vec4 swish(vec4 x, vec4 y) {
    precise vec4 quotient = x / (1 + exp(mix(-y, vec4(87), lessThan(y, vec4(-87)))));
    return quotient;
}

float sigmoid(float x) {
    return swish(vec4(1), vec4(x)).x;
}

// A driver's log may lose all its digits near 1, so this sums the series of 2 atanh.
float softplus(float x) {
    float power = exp(-abs(x)), z = power / (2 + power), series = 0;
    [[unroll]] for (int odd = 15; odd > 0; odd -= 2)
        series = fma(series, z * z, 2.0 / odd);
    return fma(series, z, x < 0 ? 0 : x);
}

// Near 0 the quotient would lose its digits, so there it is the Taylor series.
vec4 soft_cap(vec4 uncapped, float cap) {
    precise vec4 x = uncapped / cap, square = x * x, power = exp(abs(x) * -2);
    precise vec4 series = ((square * (62.0 / 2835) - 17.0 / 315) * square + 2.0 / 15) * square;
    precise vec4 near = (series - 1.0 / 3) * square * x + x, far = (1 - power) / (1 + power);
    precise vec4 capped = mix(far * sign(x), near, lessThan(abs(x), vec4(0.25))) * cap;
    return capped;
}

vec4 gelu(vec4 g) {
    const float TAIL[] = MOE_NORMAL_TAIL;
    precise vec4 t = 1 / (1 + abs(g) * 0.25), series = vec4(0);
    [[unroll]] for (uint i = 0; i < TAIL.length(); i++)
        series = fma(series, t, vec4(TAIL[i]));
    precise vec4 tail = exp(g * g * -0.5) * t * series;
    precise vec4 result = g * mix(1 - tail, tail, lessThan(g, vec4(0)));
    return result;
}

// Unlike min and max, these keep a NaN.
vec4 at_most(vec4 x, float high) {
    return mix(x, vec4(high), greaterThan(x, vec4(high)));
}

vec4 at_least(vec4 x, float low) {
    return mix(x, vec4(low), lessThan(x, vec4(low)));
}

// Most kinds are x sigmoid(y), and share that code.
vec4 activated(moe_vk_activation activation, vec4 g) {
    uint kind = activation.kind;
    if (activation.limit > 0 && kind != MOE_ACT_SITU)
        g = at_most(g, activation.limit);
    precise vec4 x = g, y = g;
    if (kind == MOE_ACT_SOFT_CAP || kind == MOE_ACT_SITU)
        x = soft_cap(g, activation.alpha);
    else if (kind == MOE_ACT_SIGMOID)
        x = vec4(1);
    else if (kind == MOE_ACT_GELU_TANH)
        y = g * (g * g * MOE_GELU_CUBIC + MOE_GELU_LINEAR);
    else if (kind == MOE_ACT_SWISH_PLUS_ONE)
        y = g * activation.alpha;
    else if (kind == MOE_ACT_RELU2)
        x = at_least(g, 0) * at_least(g, 0);
    else if (kind == MOE_ACT_GELU)
        x = gelu(g);
    bool plain = kind == MOE_ACT_IDENTITY || kind == MOE_ACT_SOFT_CAP || kind == MOE_ACT_RELU2 ||
                 kind == MOE_ACT_GELU;
    return plain ? x : swish(x, y);
}

// What the activated gate multiplies.
vec4 gated_value(moe_vk_activation activation, vec4 u) {
    if (activation.limit > 0 && activation.kind == MOE_ACT_SITU)
        u = soft_cap(u, activation.limit);
    else if (activation.limit > 0)
        u = at_least(at_most(u, activation.limit), -activation.limit);
    precise vec4 value = activation.kind == MOE_ACT_SWISH_PLUS_ONE ? u + 1 : u;
    return value;
}
