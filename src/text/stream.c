#include "text/stream.h"

#include "base/error.h"
#include "base/unicode.h"

#define MAX_STOPS 256
#define MAX_STOP_BYTES 4096
#define SPARE_BYTES 1024

/* One stop string, matched as Knuth, Morris and Pratt do. */
typedef struct stop {
    tr_text text;
    uint16_t *fallback; /* by bytes matched: the longest proper suffix that is also a prefix */
    size_t matched;
} stop;

struct tr_stream {
    tare_text_fn *on_text;
    void *user;
    stop *stops;
    size_t stop_count;
    bool stopped;

    char partial[4]; /* the start of a character */
    size_t partial_size;

    /* Whole characters. Those from `start` are not yet passed on, and the last `held` bytes may
     * begin a stop string. */
    char *text;
    size_t start, end, capacity;
    size_t held;
};

static size_t advance(const stop *s, size_t matched, char byte) {
    while (matched && s->text.data[matched] != byte)
        matched = s->fallback[matched];
    return matched + (s->text.data[matched] == byte);
}

static bool open_stop(stop *s, tr_arena *arena, const char *string, size_t index, tare_error *err) {
    if (!string || !string[0])
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "stop string %zu is empty; leave it out", index);
    s->text = tr_text_of(string);
    if (s->text.size > MAX_STOP_BYTES)
        return TR_FAIL(err, TARE_ERROR_LIMIT, "stop string %zu has %zu bytes; the limit is %d",
                       index, s->text.size, MAX_STOP_BYTES);
    if (tr_utf8_valid_size(s->text) != s->text.size)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "stop string %zu is not UTF-8", index);
    s->fallback = TR_NEW(arena, uint16_t, s->text.size, err);
    for (size_t i = 2; s->fallback && i < s->text.size; i++)
        s->fallback[i] = (uint16_t)advance(s, s->fallback[i - 1], string[i - 1]);
    return s->fallback != NULL;
}

tr_stream *tr_stream_open(tr_arena *arena, const char *const *stops, size_t stop_count,
                          tare_text_fn *on_text, void *user, tare_error *err) {
    if (stop_count > MAX_STOPS) {
        tr_error_set(err, TARE_ERROR_LIMIT, "there are %zu stop strings; the limit is %d",
                     stop_count, MAX_STOPS);
        return NULL;
    }
    if (stop_count && !stops) {
        tr_error_set(err, TARE_ERROR_ARGUMENT, "stops is NULL, but stop_count is %zu", stop_count);
        return NULL;
    }
    tr_stream *s = TR_NEW(arena, tr_stream, 1, err);
    if (!s)
        return NULL;
    *s = (tr_stream){.on_text = on_text, .user = user, .stop_count = stop_count};
    s->stops = TR_NEW(arena, stop, stop_count, err);
    if (!s->stops)
        return NULL;
    size_t longest = 0;
    for (size_t i = 0; i < stop_count; i++) {
        if (!open_stop(&s->stops[i], arena, stops[i], i + 1, err))
            return NULL;
        longest = TR_MAX(longest, s->stops[i].text.size);
    }
    s->capacity = 2 * longest + SPARE_BYTES; /* so that making room frees more than it moves */
    s->text = TR_NEW(arena, char, s->capacity, err);
    return s->text ? s : NULL;
}

static bool pass_on(tr_stream *s, tare_error *err) {
    tr_text ready = {s->text + s->start, s->end - s->held - s->start};
    s->start += ready.size;
    return !ready.size || !s->on_text || s->on_text(s->user, ready.data, ready.size) ||
           TR_FAIL(err, TARE_CANCELLED, "cancelled by the text callback");
}

static bool add_character(tr_stream *s, tr_text character, tare_error *err) {
    if (s->end + character.size > s->capacity) {
        if (!pass_on(s, err))
            return false;
        memmove(s->text, s->text + s->start, s->held);
        s->start = 0;
        s->end = s->held;
    }
    memcpy(s->text + s->end, character.data, character.size);
    s->end += character.size;

    /* Stop strings are UTF-8, so a match starts and ends between characters. */
    size_t begun = 0, found = 0;
    for (stop *at = s->stops; at < s->stops + s->stop_count; at++) {
        for (size_t i = 0; i < character.size; i++)
            at->matched = advance(at, at->matched, character.data[i]);
        begun = TR_MAX(begun, at->matched);
        if (at->matched == at->text.size)
            found = TR_MAX(found, at->matched);
    }
    s->stopped = found > 0;
    s->held = s->stopped ? found : begun;
    return true;
}

/* Whether more bytes could make these a character. Only the second byte's range depends on the
 * first, and each such range takes in 0x80 or 0xbf. */
static bool could_complete(const char *bytes, size_t size) {
    char low[] = "\x80\x80\x80\x80", high[] = "\xbf\xbf\xbf\xbf";
    uint32_t character;
    return tr_utf8_decode(memcpy(low, bytes, size), 4, &character) >= size ||
           tr_utf8_decode(memcpy(high, bytes, size), 4, &character) >= size;
}

static bool replace_partial(tr_stream *s, tare_error *err) {
    char replacement[4];
    size_t size = tr_utf8_encode(TR_REPLACEMENT_CHARACTER, replacement);
    s->partial_size = 0;
    return add_character(s, (tr_text){replacement, size}, err);
}

bool tr_stream_write(tr_stream *s, tr_text bytes, bool *stopped, tare_error *err) {
    bool ok = true;
    for (size_t at = 0; ok && at < bytes.size && !s->stopped;) {
        s->partial[s->partial_size] = bytes.data[at];
        tr_text character = {s->partial, s->partial_size + 1};
        if (tr_utf8_valid_size(character) == character.size) {
            at++;
            s->partial_size = 0;
            ok = add_character(s, character, err);
        } else if (could_complete(character.data, character.size)) {
            at++;
            s->partial_size++;
        } else {
            at += s->partial_size == 0; /* a byte that cuts a character short may start the next */
            ok = replace_partial(s, err);
        }
    }
    *stopped = s->stopped;
    return ok && pass_on(s, err);
}

bool tr_stream_finish(tr_stream *s, tare_error *err) {
    if (s->partial_size && !replace_partial(s, err))
        return false;
    if (!s->stopped)
        s->held = 0;
    return pass_on(s, err);
}
