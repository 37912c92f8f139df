// Sine and cosine, with the same bits on every machine.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

// C libraries differ in the last bit of sin and cos, so these are Taylor series, good to 1e-13.
static inline __attribute__((always_inline)) void moe_sine_and_cosine(double angle, double *sine,
                                                                      double *cosine) {
    static const double HALF_PI = 0x1.921fb54442d18p0, HALF_PI_REST = 0x1.1a62633145c07p-54;
    static const double ROUNDER = 0x1.8p52;
    double rounded = angle * (1 / HALF_PI) + ROUNDER, quarters = rounded - ROUNDER;
    double r = fma(-quarters, HALF_PI_REST, fma(-quarters, HALF_PI, angle));
    double s = 1, c = 1;
    for (int n = 14; n > 0; n -= 2) {
        s = 1 - s * (r * r * (1.0 / (n * (n + 1))));
        c = 1 - c * (r * r * (1.0 / (n * (n - 1))));
    }
    s *= r;
    uint64_t quadrant;
    memcpy(&quadrant, &rounded, sizeof quadrant);
    *sine = (quadrant & 1 ? c : s) * (quadrant & 2 ? -1 : 1);
    *cosine = (quadrant & 1 ? s : c) * ((quadrant + 1) & 2 ? -1 : 1);
}
