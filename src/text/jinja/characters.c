#include "text/jinja/characters.h"

#include <utf8proc.h>

#include "base/unicode.h"

#define BOOKMARK_BYTES 64 /* shorter walks start from the beginning */

uint32_t tr_jinja_read(tr_text text, size_t *at) {
    uint32_t character = (uint8_t)text.data[*at];
    size_t size =
        character < 0x80 ? 1 : tr_utf8_decode(text.data + *at, text.size - *at, &character);
    *at += TR_MAX(size, 1);
    return size ? character : GUARD_CHARACTER;
}

static bool starts_character(char byte) {
    return ((uint8_t)byte & 0xc0) != 0x80 && byte != TR_GUARD_BYTE;
}

/* The start of the last character before `at`. */
static size_t previous_start(tr_text text, size_t at) {
    while (at--)
        if (starts_character(text.data[at]))
            return at;
    return NOT_FOUND;
}

static bool in_categories(uint32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category((int32_t)character);
    return category >= first && category <= last;
}

bool tr_jinja_is_space(uint32_t c) {
    if (c < 0x80)
        return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ');
    return c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool tr_jinja_is_letter(uint32_t c) {
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool tr_jinja_is_digit(uint32_t c) {
    return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

/* A character newer than utf8proc's tables is most likely an emoji, which Python prints. */
bool tr_jinja_is_printable(uint32_t c) {
    if (c < 0x80)
        return c >= ' ' && c != 0x7f;
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO) ||
           (c >= 0x1f300 && c <= 0x1faff);
}

bool tr_jinja_has_case(uint32_t c, letter_case which) {
    static const utf8proc_category_t categories[] = {UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LU,
                                                     UTF8PROC_CATEGORY_LT};
    return in_categories(c, categories[which], categories[which]);
}

/* The bookmark in this text that is nearest to `index`, or a new one at its start. */
static bookmark *find_bookmark(jinja *j, tr_text text, size_t index) {
    bookmark *best = NULL;
    size_t shortest = index;
    for (bookmark *mark = j->bookmarks; mark < j->bookmarks + TR_COUNT(j->bookmarks); mark++) {
        size_t distance = TR_MAX(index, mark->index) - TR_MIN(index, mark->index);
        if (mark->data == text.data && mark->offset <= text.size && distance < shortest) {
            best = mark;
            shortest = distance;
        }
    }
    bookmark start = best ? *best : (bookmark){.data = text.data};
    bool leaves_end = best && best->offset == text.size && index < best->index;
    if (!best || leaves_end) /* a mark at the end holds the length, which is worth keeping */
        best = &j->bookmarks[j->oldest_bookmark++ % TR_COUNT(j->bookmarks)];
    *best = start;
    return best;
}

/* Goes to the character `index`, or to the end. */
static bookmark seek(jinja *j, tr_text text, size_t index) {
    bookmark fresh = {.data = text.data};
    bookmark *mark =
        TR_MIN(text.size, index) < BOOKMARK_BYTES ? &fresh : find_bookmark(j, text, index);
    size_t at = mark->offset, passed = mark->index;
    while (passed > index)
        passed -= starts_character(text.data[--at]);
    for (; at < text.size && (passed < index || !starts_character(text.data[at])); at++)
        passed += starts_character(text.data[at]);
    spend_bytes(j, 2 * (TR_MAX(at, mark->offset) - TR_MIN(at, mark->offset)));
    mark->offset = at;
    mark->index = passed;
    return *mark;
}

size_t tr_jinja_count_characters(jinja *j, tr_text text) {
    return seek(j, text, SIZE_MAX).index;
}

size_t tr_jinja_offset(jinja *j, tr_text text, int64_t index) {
    if (index >= (int64_t)text.size || index < -(int64_t)text.size)
        return NOT_FOUND;
    if (index < 0 && index > -BOOKMARK_BYTES) {
        size_t at = text.size;
        for (; index < 0 && at != NOT_FOUND; index++)
            at = previous_start(text, at);
        return at;
    }
    if (index < 0)
        index += (int64_t)tr_jinja_count_characters(j, text);
    size_t at = index < 0 ? text.size : seek(j, text, (size_t)index).offset;
    return at < text.size ? at : NOT_FOUND;
}

tr_text tr_jinja_character_at(tr_text text, size_t offset) {
    size_t end = skip_guards(text, offset);
    if (end < text.size)
        tr_jinja_read(text, &end);
    return cut(text, offset, skip_guards(text, end));
}

/* Passes the bytes that two texts start with alike. */
static void pass_common_start(jinja *j, tr_text a, tr_text b, size_t *in_a, size_t *in_b) {
    size_t x = 0, y = 0;
    while ((y = skip_guards(b, y)) < b.size && (x = skip_guards(a, x)) < a.size &&
           a.data[x] == b.data[y]) {
        x++;
        y++;
    }
    spend_bytes(j, 4 * TR_MAX(x, y));
    *in_a = x;
    *in_b = y;
}

int tr_jinja_compare_text(jinja *j, tr_text a, tr_text b) {
    if (a.data == b.data && a.size == b.size)
        return 0;
    size_t x, y;
    pass_common_start(j, a, b, &x, &y);
    x = skip_guards(a, x);
    if (x == a.size || y == b.size)
        return (x < a.size) - (y < b.size);
    return (uint8_t)a.data[x] < (uint8_t)b.data[y] ? -1 : 1;
}

uint64_t tr_jinja_hash_text(jinja *j, tr_text text) {
    uint64_t hash = 0xcbf29ce484222325u; /* FNV-1a */
    spend_bytes(j, 4 * text.size);
    for (size_t at = 0; at < text.size; at++)
        if (text.data[at] != TR_GUARD_BYTE)
            hash = (hash ^ (uint8_t)text.data[at]) * 0x100000001b3u;
    return hash;
}

bool tr_jinja_has_affix(jinja *j, tr_text text, tr_text affix, side where, span *found) {
    size_t x = text.size, y = affix.size;
    if (where == LEFT) {
        pass_common_start(j, text, affix, &x, &y);
        *found = (span){0, x};
        return y == affix.size;
    }
    while (y) {
        if (affix.data[y - 1] == TR_GUARD_BYTE)
            y--;
        else if (x && (text.data[x - 1] == TR_GUARD_BYTE || text.data[x - 1] == affix.data[y - 1]))
            y -= text.data[--x] != TR_GUARD_BYTE;
        else
            break;
    }
    spend_bytes(j, 4 * (text.size - x + affix.size - y));
    *found = (span){x, text.size};
    return y == 0;
}

static size_t find_byte(jinja *j, tr_text text, char byte, side from) {
    size_t at = text.size;
    if (from == LEFT) {
        const char *found = memchr(text.data, byte, text.size);
        spend_bytes(j, (found ? (size_t)(found - text.data) : text.size) / 8);
        return found ? (size_t)(found - text.data) : NOT_FOUND;
    }
    while (at && text.data[at - 1] != byte)
        at--;
    spend_bytes(j, text.size - at);
    return at ? at - 1 : NOT_FOUND;
}

bool tr_jinja_find(jinja *j, tr_text text, tr_text needle, side from, span *found) {
    needle = cut_from(needle, skip_guards(needle, 0));
    *found = from == LEFT ? (span){0, 0} : (span){text.size, text.size};
    if (!needle.size)
        return true;
    for (span left = {0, text.size}; !j->failed;) {
        size_t at = find_byte(j, cut(text, left.start, left.end), needle.data[0], from);
        if (at == NOT_FOUND)
            break;
        at += left.start;
        if (tr_jinja_has_affix(j, cut_from(text, at), needle, LEFT, found)) {
            *found = (span){at, at + found->end};
            return true;
        }
        left = from == LEFT ? (span){at + 1, text.size} : (span){0, at};
    }
    return false;
}

static bool is_stripped(jinja *j, tr_text character, const tr_text *set) {
    span found;
    size_t at = 0;
    if (!tr_jinja_spend(j, 1))
        return false;
    return set ? tr_jinja_find(j, *set, character, LEFT, &found)
               : tr_jinja_is_space(tr_jinja_read(character, &at));
}

tr_text tr_jinja_strip(jinja *j, tr_text text, const tr_text *set, side sides) {
    while (sides & LEFT && !is_empty(text)) {
        size_t start = skip_guards(text, 0), end = start;
        tr_jinja_read(text, &end);
        if (!is_stripped(j, cut(text, start, end), set))
            break;
        text = cut_from(text, end);
    }
    while (sides & RIGHT) {
        size_t start = previous_start(text, text.size);
        if (start == NOT_FOUND || !is_stripped(j, cut_from(text, start), set))
            break;
        text.size = start;
    }
    return text;
}

static bool ends_line(uint32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

tr_text tr_jinja_next_line(jinja *j, tr_text *rest) {
    tr_text line = *rest;
    size_t at = 0, size = 0;
    while (at < line.size && !ends_line(tr_jinja_read(line, &at)))
        size = at;
    if (size < at && at < line.size && line.data[size] == '\r' && line.data[at] == '\n')
        at++;
    spend_bytes(j, 4 * at);
    *rest = cut_from(line, at);
    return cut(line, 0, size);
}

static bool is_cased(uint32_t character) {
    return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static bool starts_cased(tr_text text) {
    size_t at = skip_guards(text, 0);
    return at < text.size && is_cased(tr_jinja_read(text, &at));
}

/* The common letters whose other case is longer than one character. */
static const char *expand(uint32_t character, letter_case to) {
    static const struct {
        uint32_t character;
        const char *cased[3];
    } letters[] = {{0xdf, {NULL, "SS", "Ss"}},    {0x130, {"i\xcc\x87", NULL, NULL}},
                   {0xfb00, {NULL, "FF", "Ff"}},  {0xfb01, {NULL, "FI", "Fi"}},
                   {0xfb02, {NULL, "FL", "Fl"}},  {0xfb03, {NULL, "FFI", "Ffi"}},
                   {0xfb04, {NULL, "FFL", "Ffl"}}};
    for (size_t i = 0; character >= 0x80 && i < TR_COUNT(letters); i++)
        if (letters[i].character == character)
            return letters[i].cased[to];
    return NULL;
}

void tr_jinja_put_cased(jinja *j, tr_text text, letter_case first, letter_case others) {
    enum { CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };
    letter_case to = first;
    uint32_t previous = 0;
    for (size_t at = 0; at < text.size && !j->failed;) {
        size_t start = at;
        uint32_t c = tr_jinja_read(text, &at);
        if (c == GUARD_CHARACTER) {
            tr_jinja_put(j, cut(text, start, at));
            continue;
        }
        const char *expanded = expand(c, to);
        if (expanded)
            put(j, expanded);
        else if (to == LOWER && c == CAPITAL_SIGMA && is_cased(previous) &&
                 !starts_cased(cut_from(text, at)))
            tr_jinja_put_character(j, FINAL_SIGMA);
        else
            tr_jinja_put_character(j, (uint32_t)(to == LOWER   ? utf8proc_tolower((int32_t)c)
                                                 : to == UPPER ? utf8proc_toupper((int32_t)c)
                                                               : utf8proc_totitle((int32_t)c)));
        previous = c;
        to = others;
    }
}
