/* UTF-8 text, seen as Python sees a string: a row of characters.
 *
 * TR_GUARD_BYTE has no width. Lengths, comparisons and searches look past it, and cutting between
 * characters leaves it with the one before. */
#ifndef TR_JINJA_CHARACTERS_H
#define TR_JINJA_CHARACTERS_H

#include "text/jinja/context.h"
#include "text/tokenizer.h"

#define NOT_FOUND SIZE_MAX
#define GUARD_CHARACTER 0x110000 /* what a guard, or any other stray byte, decodes to */

typedef struct span {
    size_t start, end;
} span;

typedef enum side { LEFT = 1, RIGHT = 2, BOTH_SIDES = 3 } side;
typedef enum letter_case { LOWER, UPPER, TITLE } letter_case;

static inline tr_text cut(tr_text text, size_t start, size_t end) {
    return (tr_text){text.data + start, end - start};
}

static inline tr_text cut_from(tr_text text, size_t start) {
    return cut(text, start, text.size);
}

static inline size_t skip_guards(tr_text text, size_t at) {
    while (at < text.size && text.data[at] == TR_GUARD_BYTE)
        at++;
    return at;
}

static inline bool is_empty(tr_text text) {
    return skip_guards(text, 0) == text.size;
}

static inline bool is_ascii_digit(int c) {
    return c >= '0' && c <= '9';
}

static inline bool is_one_of(int c, const char *set) {
    return c > 0 && c < 0x80 && strchr(set, c);
}

/* Reads the character at `*at`, which must be within the text, and moves past it. */
uint32_t tr_jinja_read(tr_text text, size_t *at);

bool tr_jinja_is_space(uint32_t character);
bool tr_jinja_is_letter(uint32_t character);
bool tr_jinja_is_digit(uint32_t character);
bool tr_jinja_is_printable(uint32_t character);
bool tr_jinja_has_case(uint32_t character, letter_case which);

size_t tr_jinja_count_characters(jinja *j, tr_text text);

/* Where a character starts. A negative index counts from the end. NOT_FOUND if there is no such
 * character. */
size_t tr_jinja_offset(jinja *j, tr_text text, int64_t index);

/* The character at an offset, with its guards. */
tr_text tr_jinja_character_at(tr_text text, size_t offset);

int tr_jinja_compare_text(jinja *j, tr_text a, tr_text b);
uint64_t tr_jinja_hash_text(jinja *j, tr_text text);
bool tr_jinja_has_affix(jinja *j, tr_text text, tr_text affix, side where, span *found);

/* Finds the match nearest to the LEFT or RIGHT end. */
bool tr_jinja_find(jinja *j, tr_text text, tr_text needle, side from, span *found);

/* Strips the characters of `set`, or white space if it is NULL. */
tr_text tr_jinja_strip(jinja *j, tr_text text, const tr_text *set, side sides);

/* Removes the first line from `rest`, and returns it without its ending. */
tr_text tr_jinja_next_line(jinja *j, tr_text *rest);

/* Puts the first character in one case, and the others in another. */
void tr_jinja_put_cased(jinja *j, tr_text text, letter_case first, letter_case others);

#endif
