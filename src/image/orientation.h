// The orientation that a camera notes in an image's metadata. Both give 0 where there is none.
#pragma once

#include "image/decode.h"

// `exif` is a TIFF header and its directories, perhaps after "Exif" and two zeros.
unsigned moe_exif_orientation(moe_bytes exif);
unsigned moe_xmp_orientation(moe_bytes xmp);
