/* SipHash-1-3 (Aumasson and Bernstein), over whole words: the sizes, then each row filled out with
 * zeros. */
#include "image/fingerprint.h"

#include <string.h>

#include "base/error.h"

typedef struct sip {
    uint64_t a, b, c, d;
} sip;

static inline uint64_t rotate(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

static inline sip stir(sip s) {
    s.a += s.b, s.b = rotate(s.b, 13) ^ s.a, s.a = rotate(s.a, 32);
    s.c += s.d, s.d = rotate(s.d, 16) ^ s.c;
    s.a += s.d, s.d = rotate(s.d, 21) ^ s.a;
    s.c += s.b, s.b = rotate(s.b, 17) ^ s.c, s.c = rotate(s.c, 32);
    return s;
}

static inline sip add_word(sip s, uint64_t word) {
    s.d ^= word;
    s = stir(s);
    s.a ^= word;
    return s;
}

static sip add_row(sip s, const uint8_t *bytes, size_t size) {
    uint64_t word, last = 0;
    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        s = add_word(s, word);
    }
    memcpy(&last, bytes, size);
    return add_word(s, last);
}

bool tr_slice_fingerprint(const tr_slice *slice, const uint64_t key[2],
                          const atomic_bool *cancelled, uint64_t *fingerprint, tare_error *err) {
    const tare_image *image = slice->image;
    size_t first = tr_slice_frame(image, slice->index, 0);
    size_t last = tr_slice_frame(image, slice->index, TR_SLICE_FRAMES - 1);
    sip s = {key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d, key[0] ^ 0x6c7967656e657261,
             key[1] ^ 0x7465646279746573};
    s = add_word(s, (uint64_t)image->width << 32 | (uint64_t)image->height);
    s = add_word(s, (uint64_t)slice->grid.width << 32 | (uint64_t)slice->grid.height);
    s = add_word(s, last - first);
    for (size_t index = first; index <= last; index++) {
        tr_frame frame = tr_image_frame(image, index);
        for (size_t y = 0; y < frame.height; y++) {
            if (!tr_not_cancelled(cancelled, err))
                return false;
            s = add_row(s, frame.pixels + y * frame.row_bytes, 3 * frame.width);
        }
    }
    s.c ^= 0xff;
    s = stir(stir(stir(s)));
    *fingerprint = (s.a ^ s.b ^ s.c ^ s.d) | 1;
    return true;
}
