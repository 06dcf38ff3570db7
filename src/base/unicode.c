#include "base/unicode.h"

#include "base/error.h"

static bool is_scalar(uint32_t character) {
    return character <= 0x10ffff && (character < 0xd800 || character > 0xdfff);
}

size_t tr_utf8_decode(const char *data, size_t size, uint32_t *character) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (!size)
        return 0;
    uint8_t lead = (uint8_t)data[0];
    *character = lead;
    if (lead < 0x80)
        return 1;
    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || length > size)
        return 0;
    uint32_t value = lead & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if (((uint8_t)data[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | ((uint8_t)data[i] & 0x3f);
    }
    *character = value;
    return value >= smallest[length] && is_scalar(value) ? length : 0;
}

size_t tr_utf8_encode(uint32_t character, char out[4]) {
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, character >>= 6)
        out[i] = (char)(0x80 | (character & 0x3f));
    out[0] = (char)(leads[length] | character);
    return length;
}

size_t tr_utf8_valid_size(tr_text text) {
    size_t at = 0;
    while (at < text.size) {
        uint32_t character;
        size_t length = tr_utf8_decode(text.data + at, text.size - at, &character);
        if (!length)
            break;
        at += length;
    }
    return at;
}

bool tr_utf8_check(tr_text text, const char *what, tare_error *err) {
    size_t valid = tr_utf8_valid_size(text);
    return valid == text.size ||
           TR_FAIL(err, TARE_ERROR_FORMAT, "%s is not UTF-8: byte %zu is 0x%02x; save it as UTF-8",
                   what, valid, (uint8_t)text.data[valid]);
}

typedef struct encoding {
    size_t unit_bytes;
    bool big_endian;
    size_t mark_bytes;
} encoding;

static encoding detect_encoding(tr_text bytes) {
    static const struct {
        char mark[5];
        encoding encoding;
    } marks[] = {{"\xef\xbb\xbf", {1, false, 3}},
                 {"\xff\xfe\0\0", {4, false, 4}},
                 {"\0\0\xfe\xff", {4, true, 4}},
                 {"\xff\xfe", {2, false, 2}},
                 {"\xfe\xff", {2, true, 2}}};
    for (size_t i = 0; i < TR_COUNT(marks); i++)
        if (tr_text_starts_with(bytes, (tr_text){marks[i].mark, marks[i].encoding.mark_bytes}))
            return marks[i].encoding;

    /* Without a mark, UTF-16 shows as a zero beside each ASCII character. */
    size_t zeros[2] = {0, 0}, sample = TR_MIN(bytes.size, 4096);
    for (size_t i = 0; i < sample; i++)
        zeros[i % 2] += bytes.data[i] == 0;
    size_t most = TR_MAX(zeros[0], zeros[1]), least = TR_MIN(zeros[0], zeros[1]);
    if (bytes.size % 2 == 0 && most > sample / 16 && least <= most / 8)
        return (encoding){2, zeros[0] > zeros[1], 0};
    return (encoding){1, false, 0};
}

static uint32_t read_unit(const char *data, encoding from) {
    uint32_t unit = 0;
    for (size_t i = 0; i < from.unit_bytes; i++)
        unit = unit << 8 | (uint8_t)data[from.big_endian ? i : from.unit_bytes - 1 - i];
    return unit;
}

/* As tr_utf8_decode, in any of the encodings. */
static size_t decode(const char *data, size_t size, encoding from, uint32_t *character) {
    if (from.unit_bytes == 1)
        return tr_utf8_decode(data, size, character);
    if (size < from.unit_bytes)
        return 0;
    *character = read_unit(data, from);
    if (from.unit_bytes == 2 && size >= 4 && *character >> 10 == 0xd800 >> 10) {
        uint32_t low = read_unit(data + 2, from);
        *character = 0x10000 + ((*character & 0x3ff) << 10) + (low & 0x3ff);
        return low >> 10 == 0xdc00 >> 10 ? 4 : 0;
    }
    return is_scalar(*character) ? from.unit_bytes : 0;
}

bool tr_text_decode(tr_arena *arena, tr_text bytes, tr_text *text, tare_error *err) {
    *text = (tr_text){"", 0};
    if (!bytes.size)
        return true;
    encoding from = detect_encoding(bytes);
    tr_text body = {bytes.data + from.mark_bytes, bytes.size - from.mark_bytes};
    if (from.unit_bytes == 1) {
        *text = body;
        if (!tr_utf8_check(body, "the text", err))
            return false;
        if (!memchr(body.data, '\r', body.size))
            return true;
    }
    char *out =
        TR_NEW(arena, char, body.size + (from.unit_bytes == 2 ? body.size / 2 : 0) + 1, err);
    if (!out)
        return false;
    size_t size = 0;
    uint32_t character = 0;
    for (size_t at = 0; at < body.size;) {
        bool after_return = character == '\r';
        size_t length = decode(body.data + at, body.size - at, from, &character);
        if (!length)
            return TR_FAIL(err, TARE_ERROR_FORMAT, "the text is damaged UTF-%zu at byte %zu",
                           from.unit_bytes * 8, from.mark_bytes + at);
        if (character != '\n' || !after_return)
            size += tr_utf8_encode(character == '\r' ? '\n' : character, out + size);
        at += length;
    }
    *text = (tr_text){out, size};
    return true;
}
