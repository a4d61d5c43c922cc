/* EXIF data is a small TIFF file: a byte order, then the offset of a directory of 12-byte entries. One
 * entry is wanted, and it is read in place, since a header is read before any memory is granted. */
#include "image/format.h"

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4 };

int exif_orientation(struct bytes exif)
{
    while (bytes_match(exif, 0, "Exif\0\0", 6))
        exif = bytes_after(exif, 6);
    const bool big = bytes_match(exif, 0, "MM", 2);
    if (exif.length < HEADER_BYTES || !(big || bytes_match(exif, 0, "II", 2)))
        return 0;
    uint32_t (*const number)(const uint8_t *, int) = big ? big_endian : little_endian;

    uint64_t at = number(exif.data + 4, 4);
    if (at + 2 > exif.length)
        return 0;
    uint32_t n_entries = number(exif.data + at, 2);
    for (at += 2; n_entries > 0 && at + ENTRY_BYTES <= exif.length; n_entries--, at += ENTRY_BYTES) {
        const uint8_t *entry = exif.data + at;
        const uint32_t type = number(entry + 2, 2);
        if (number(entry, 2) == TAG_ORIENTATION && (type == TYPE_SHORT || type == TYPE_LONG)) {
            const uint32_t value = number(entry + 8, type == TYPE_SHORT ? 2 : 4);
            return value <= 8 ? (int)value : 0;
        }
    }
    return 0;
}
