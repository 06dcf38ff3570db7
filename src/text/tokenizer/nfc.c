#include "text/tokenizer/nfc.h"

#include <utf8proc.h>

#include "base/unicode.h"

#define CLASS_COUNT 256
#define FIRST_COMBINING 0x300 /* no character before it joins the one on its left */
#define MAX_DECOMPOSITION 4   /* Unicode promises this of canonical decompositions */
#define HANGUL_T_BASE 0x11a7  /* joins nothing, but older utf8proc versions swallow it */

static uint32_t class_of(uint32_t held) {
    return held >> 24;
}

static uint32_t character_of(uint32_t held) {
    return held & 0xffffff;
}

static bool reserve(tr_nfc *nfc, size_t count, tare_error *err) {
    uint32_t *held = tr_grow(nfc->arena, nfc->held, &nfc->capacity, count, sizeof *held, err);
    if (held)
        nfc->held = held;
    return held != NULL;
}

/* A stable counting sort by class. */
static bool order_marks(tr_nfc *nfc, tare_error *err) {
    size_t ordered = 1, count = nfc->count;
    while (ordered < count && class_of(nfc->held[ordered - 1]) <= class_of(nfc->held[ordered]))
        ordered++;
    if (ordered >= count)
        return true;
    if (!reserve(nfc, 2 * count, err))
        return false;
    uint32_t *copy = memcpy(nfc->held + count, nfc->held, count * sizeof *copy);
    uint32_t starts[CLASS_COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[class_of(copy[i]) + 1]++;
    for (size_t i = 1; i < CLASS_COUNT; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        nfc->held[starts[class_of(copy[i])]++] = copy[i];
    return true;
}

/* Joins `next` to `starter`, if one character stands for the two. */
static bool compose(uint32_t *starter, uint32_t next) {
    utf8proc_int32_t pair[] = {(utf8proc_int32_t)*starter, (utf8proc_int32_t)character_of(next)};
    if (class_of(*starter) || pair[1] < FIRST_COMBINING || pair[1] == HANGUL_T_BASE ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return false;
    *starter = (uint32_t)pair[0];
    return true;
}

/* Orders the held marks, and joins those that it can to their starter. */
static bool settle(tr_nfc *nfc, tare_error *err) {
    if (nfc->count < 2)
        return true;
    if (!order_marks(nfc, err))
        return false;
    size_t kept = 1;
    for (size_t i = 1; i < nfc->count; i++) {
        bool blocked = class_of(nfc->held[kept - 1]) == class_of(nfc->held[i]);
        if (blocked || !compose(&nfc->held[0], nfc->held[i]))
            nfc->held[kept++] = nfc->held[i];
    }
    nfc->count = kept;
    return true;
}

static bool release(tr_nfc *nfc, tr_buffer *out, tare_error *err) {
    for (size_t i = 0; i < nfc->count; i++) {
        char bytes[4];
        size_t size = tr_utf8_encode(character_of(nfc->held[i]), bytes);
        if (!tr_buffer_append(out, (tr_text){bytes, size}, err))
            return false;
    }
    nfc->count = 0;
    return true;
}

static bool write_decomposed(tr_nfc *nfc, utf8proc_int32_t character, tr_buffer *out,
                             tare_error *err) {
    uint32_t combining_class = (uint32_t)utf8proc_get_property(character)->combining_class;
    uint32_t next = combining_class << 24 | (uint32_t)character;
    if (!combining_class) {
        if (!settle(nfc, err))
            return false;
        if (nfc->count == 1 && compose(&nfc->held[0], next))
            return true;
        if (!release(nfc, out, err))
            return false;
    }
    if (!reserve(nfc, nfc->count + 1, err))
        return false;
    nfc->held[nfc->count++] = next;
    return true;
}

bool tr_nfc_write(tr_nfc *nfc, uint32_t character, tr_buffer *out, tare_error *err) {
    utf8proc_int32_t parts[MAX_DECOMPOSITION];
    utf8proc_ssize_t count = utf8proc_decompose_char((utf8proc_int32_t)character, parts,
                                                     MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    for (utf8proc_ssize_t i = 0; i < TR_MIN(count, MAX_DECOMPOSITION); i++)
        if (!write_decomposed(nfc, parts[i], out, err))
            return false;
    return true;
}

bool tr_nfc_flush(tr_nfc *nfc, tr_buffer *out, tare_error *err) {
    return settle(nfc, err) && release(nfc, out, err);
}
