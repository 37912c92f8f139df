// Arithmetic that Vulkan leaves too loose, done in integers.

// Rounds to nearest even, and saturates.
uint half_bits(float x) {
    uint size = magnitude_bits(x), sign_bit = floatBitsToUint(x) >> 16 & 0x8000;
    if (size >= 0x477FE000)
        return sign_bit | (size > INFINITY_BITS ? 0x7E00 : 0x7BFF);
    if (size < 0x38800000)
        return sign_bit | uint(roundEven(abs(x) * 16777216.0));
    return sign_bit | (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
}

// The nearest float to a / b, where all three are positive and normal. No such quotient is a tie.
float exact_quotient(float a, float b) {
    uint x = floatBitsToUint(a), y = floatBitsToUint(b);
    uint rest = x & 0x7FFFFF | 0x800000, divisor = y & 0x7FFFFF | 0x800000;
    uint below = uint(rest < divisor), quotient = 0;
    rest <<= below;
    [[dont_unroll]] for (uint bit = 0; bit < 25; bit++) {
        uint fits = uint(rest >= divisor);
        quotient = 2 * quotient + fits;
        rest = 2 * (rest - fits * divisor);
    }
    return uintBitsToFloat(((x >> 23) - (y >> 23) + 126 - below << 23) + (quotient + 1) / 2);
}

// A driver's own may be off by 2^-11 even near 0. The angle, of up to 2^31, becomes a fraction of a
// turn in 32 bits, and the Taylor series cover an eighth of a turn on either side.
vec2 cos_and_sin(float angle) {
    const uint64_t TURNS_HIGH = 0x28BE60DBul, TURNS_LOW = 0x9391054Aul; // 2^64 / (2 pi)
    uint bits = magnitude_bits(angle), digits = bits & 0x7FFFFF | 0x800000;
    int exponent = max(int(bits >> 23) - 150, -63);
    uint64_t product = digits * TURNS_HIGH + (digits * TURNS_LOW >> 32);
    uint turns = uint(exponent < 0 ? product >> -exponent : product << exponent);
    turns = angle < 0 ? -turns : turns;
    uint quarter = turns + 0x20000000 >> 30;
    float x = float(int(turns - (quarter << 30))) * 1.4629180792671596e-9, s = x * x;
    float sine = x + x * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s / 362880)));
    float cosine = 1 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s / 40320)));
    vec2 result = (quarter & 1) != 0 ? vec2(-sine, cosine) : vec2(cosine, sine);
    return (quarter & 2) != 0 ? -result : result;
}
