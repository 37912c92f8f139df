#include "image/orientation.h"

#include <string.h>

enum { ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4 };

// Zero for a number that does not lie within the bytes.
static size_t number_at(moe_bytes tiff, size_t offset, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; offset + bytes <= tiff.length && i < bytes; i++)
        number = number << 8 | tiff.data[offset + (*tiff.data == 'M' ? i : bytes - 1 - i)];
    return number;
}

unsigned moe_exif_orientation(moe_bytes exif) {
    static const char PREFIX[6] = "Exif";
    while (exif.length >= sizeof PREFIX && memcmp(exif.data, PREFIX, sizeof PREFIX) == 0)
        exif = (moe_bytes){exif.data + sizeof PREFIX, exif.length - sizeof PREFIX};
    if (number_at(exif, 2, 2) != 42)
        return 0;
    size_t directory = number_at(exif, 4, 4), count = number_at(exif, directory, 2);
    for (size_t i = 0, entry = directory + 2; i < count; i++, entry += ENTRY_BYTES) {
        size_t type = number_at(exif, entry + 2, 2);
        if (number_at(exif, entry, 2) == ORIENTATION_TAG &&
            (type == TYPE_SHORT || type == TYPE_LONG))
            return (unsigned)number_at(exif, entry + 8, type == TYPE_SHORT ? 2 : 4);
    }
    return 0;
}

// It may be an attribute or an element.
unsigned moe_xmp_orientation(moe_bytes xmp) {
    static const char *const SPELLINGS[] = {"tiff:Orientation=\"", "tiff:Orientation>"};
    for (size_t i = 0; xmp.length && i < 2; i++) {
        size_t length = strlen(SPELLINGS[i]);
        const uint8_t *found = memmem(xmp.data, xmp.length - 1, SPELLINGS[i], length);
        if (found && found[length] >= '0' && found[length] <= '9')
            return found[length] - (unsigned)'0';
    }
    return 0;
}
