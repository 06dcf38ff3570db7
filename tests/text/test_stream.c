/* Streamed text: whole characters, and stop strings however the bytes arrive. */
#include "base/unicode.h"
#include "support/allocator.h"
#include "support/cmocka_all.h"
#include "text/stream.h"

#define FFFD "\xef\xbf\xbd"

typedef struct fixture {
    tr_account account;
    tr_arena arena;
    tr_buffer seen;
    bool refuses;
    tare_error err;
} fixture;

static int set_up(void **state) {
    static fixture f;
    f = (fixture){.seen.arena = &f.arena};
    tr_account_init_root(&f.account, NULL);
    f.arena = tr_arena_make(&f.account, TARE_FOR_TEXT);
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    tr_arena_release(&((fixture *)*state)->arena);
    return 0;
}

static bool collect(void *user, const char *data, size_t size) {
    fixture *f = user;
    tr_text text = {data, size};
    assert_true(size > 0);
    assert_int_equal(tr_utf8_valid_size(text), size);
    return !f->refuses && tr_buffer_append(&f->seen, text, &f->err);
}

static tr_stream *open_stream(fixture *f, const char *const *stops, size_t count) {
    f->seen.size = 0;
    return tr_stream_open(&f->arena, stops, count, collect, f, &f->err);
}

/* Streams all of `text`, `step` bytes at a time. Returns whether it stopped. */
static bool stream(fixture *f, const char *const *stops, size_t count, tr_text text, size_t step) {
    tr_stream *s = open_stream(f, stops, count);
    assert_non_null(s);
    bool stopped = false;
    for (size_t at = 0; at < text.size; at += step) {
        tr_text part = {text.data + at, TR_MIN(step, text.size - at)};
        assert_true(tr_stream_write(s, part, &stopped, &f->err));
    }
    assert_true(tr_stream_finish(s, &f->err));
    return stopped;
}

static void assert_streams(fixture *f, const char *stop, const char *text, const char *expected) {
    for (size_t step = 1; step <= strlen(text); step++) {
        stream(f, &stop, stop != NULL, tr_text_of(text), step);
        assert_true(tr_text_is(tr_buffer_text(&f->seen), expected));
    }
}

static void characters_arrive_whole(void **state) {
    assert_streams(*state, NULL, "aé中🙂ह한", "aé中🙂ह한");
    assert_streams(*state, "中文", "é中中丮中文!", "é中中丮");
}

/* The examples of the Unicode standard's section 3.9, "U+FFFD Substitution of Maximal Subparts". */
static void bad_bytes_are_replaced_as_unicode_advises(void **state) {
    assert_streams(*state, NULL, "\xc0\xaf\xe0\x80\xbf\xf0\x81\x82\x41",
                   FFFD FFFD FFFD FFFD FFFD FFFD FFFD FFFD "A");
    assert_streams(*state, NULL, "\xed\xa0\x80\xed\xbf\xbf\xed\xaf\x41",
                   FFFD FFFD FFFD FFFD FFFD FFFD FFFD FFFD "A");
    assert_streams(*state, NULL, "\xf4\x91\x92\x93\xff\x41\x80\xbf\x42",
                   FFFD FFFD FFFD FFFD FFFD "A" FFFD FFFD "B");
    assert_streams(*state, NULL, "\xe1\x80\xe2\xf0\x91\x92\xf1\xbf\x41", FFFD FFFD FFFD FFFD "A");
}

static void finishing_passes_on_what_was_held(void **state) {
    assert_streams(*state, "stop", "a sto\xe4\xb8", "a sto" FFFD);
}

static void text_is_held_only_while_it_could_begin_a_stop(void **state) {
    fixture *f = *state;
    tr_stream *s = open_stream(f, (const char *[]){"aab"}, 1);
    bool stopped;
    assert_true(tr_stream_write(s, tr_text_of("xaaa"), &stopped, &f->err));
    assert_string_equal(f->seen.data, "xa");
    assert_true(tr_stream_write(s, tr_text_of("c"), &stopped, &f->err));
    assert_string_equal(f->seen.data, "xaaac");
}

static size_t next_random(uint32_t *seed, size_t below) {
    *seed = *seed * 1664525 + 1013904223;
    return (*seed >> 16) % below;
}

static char *fill_randomly(char *text, size_t size, uint32_t *seed) {
    for (size_t i = 0; i < size; i++)
        text[i] = "ab"[next_random(seed, 2)];
    text[size] = '\0';
    return text;
}

static void text_ends_before_the_first_stop_to_complete(void **state) {
    fixture *f = *state;
    uint32_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        char text[3001], strings[3][16];
        size_t size = strlen(fill_randomly(text, next_random(&seed, sizeof text), &seed));
        size_t start = size, end = SIZE_MAX;
        const char *stops[3];
        for (size_t i = 0; i < 3; i++) {
            stops[i] = fill_randomly(strings[i], 1 + (size_t)round % 12 + i, &seed);
            const char *found = strstr(text, stops[i]);
            if (found && (size_t)(found - text) + strlen(stops[i]) <= end) {
                start = (size_t)(found - text);
                end = start + strlen(stops[i]);
            }
        }
        size_t step = (size_t)1 << next_random(&seed, 12);
        assert_int_equal(stream(f, stops, 3, (tr_text){text, size}, step), start < size);
        assert_true(tr_text_equal(tr_buffer_text(&f->seen), (tr_text){text, start}));
    }
}

static void longest_stop_works_on_a_long_near_match(void **state) {
    fixture *f = *state;
    const size_t size = 2 * TR_MIB;
    char *text = memset(TR_NEW(&f->arena, char, size + 1, &f->err), 'a', size);
    text[size - 1] = 'b';
    const char *stop = text + size - 4096;
    assert_true(stream(f, &stop, 1, (tr_text){text, size}, 1));
    assert_int_equal(f->seen.size, size - 4096);
    stop--;
    assert_null(open_stream(f, &stop, 1));
    assert_int_equal(f->err.status, TARE_ERROR_LIMIT);
}

static void bad_stops_are_refused(void **state) {
    fixture *f = *state;
    const char *stops[257] = {"", NULL, "\xe4"};
    for (size_t i = 0; i < 3; i++) {
        assert_null(open_stream(f, &stops[i], 1));
        assert_int_equal(f->err.status, TARE_ERROR_ARGUMENT);
    }
    assert_null(open_stream(f, NULL, 1));
    assert_null(open_stream(f, stops, TR_COUNT(stops)));
    assert_int_equal(f->err.status, TARE_ERROR_LIMIT);
}

static void callback_can_cancel(void **state) {
    fixture *f = *state;
    bool stopped;
    f->refuses = true;
    assert_false(tr_stream_write(open_stream(f, NULL, 0), tr_text_of("a"), &stopped, &f->err));
    assert_int_equal(f->err.status, TARE_CANCELLED);
}

static bool open_and_write(const tare_allocator *allocator, void *context, tare_error *err) {
    (void)context;
    tr_account account;
    tr_account_init_root(&account, allocator);
    tr_arena arena = tr_arena_make(&account, TARE_FOR_TEXT);
    tr_stream *s = tr_stream_open(&arena, (const char *[]){"ab", "c"}, 2, NULL, NULL, err);
    bool stopped;
    bool ok = s && tr_stream_write(s, tr_text_of("xab"), &stopped, err);
    tr_arena_release(&arena);
    return ok;
}

static void each_failed_allocation_is_an_error(void **state) {
    (void)state;
    sweep_failed_allocations(open_and_write, NULL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(characters_arrive_whole),
        TEST(bad_bytes_are_replaced_as_unicode_advises),
        TEST(finishing_passes_on_what_was_held),
        TEST(text_is_held_only_while_it_could_begin_a_stop),
        TEST(text_ends_before_the_first_stop_to_complete),
        TEST(longest_stop_works_on_a_long_near_match),
        TEST(bad_stops_are_refused),
        TEST(callback_can_cancel),
        TEST(each_failed_allocation_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
