/* Text, errors, Unicode and numbers. test_against_python.py covers far more inputs. */
#include <math.h>

#include "base/error.h"
#include "base/fixture.h"
#include "base/half.h"
#include "base/number.h"
#include "base/unicode.h"

static void views_compare_by_their_bytes(void **state) {
    (void)state;
    assert_true(tr_text_equal((tr_text){NULL, 0}, BYTES("")));
    assert_false(tr_text_equal(BYTES("a\0b"), BYTES("a\0c")));
    assert_true(tr_text_starts_with(BYTES("model.gguf"), BYTES("model")));
    assert_true(tr_text_ends_with(BYTES("model.gguf"), BYTES(".gguf")));
    assert_false(tr_text_starts_with(BYTES("mod"), BYTES("model")));
    assert_false(tr_text_ends_with(BYTES("uf"), BYTES(".gguf")));
    assert_true(tr_text_ends_with((tr_text){NULL, 0}, BYTES("")));
}

static void hashes_spread_similar_names_over_a_table(void **state) {
    (void)state;
    unsigned buckets[1024] = {0};
    for (int i = 0; i < 16 * 1024; i++) {
        char name[32];
        snprintf(name, sizeof name, "blk.%d.attn_q.weight", i);
        assert_in_range(++buckets[tr_text_hash(tr_text_of(name)) % 1024], 1, 48);
    }
    assert_int_not_equal(tr_text_hash(BYTES("\0")), tr_text_hash(BYTES("\0\0")));
}

static void a_buffer_stays_terminated(void **state) {
    fixture *f = *state;
    tr_buffer buffer = {.arena = &f->arena};
    assert_text(tr_buffer_text(&buffer), "");
    assert_true(tr_buffer_append(&buffer, (tr_text){NULL, 0}, &f->err));
    assert_string_equal(buffer.data, "");
    assert_true(tr_buffer_append(&buffer, BYTES("blk."), &f->err));
    assert_true(tr_buffer_format(&buffer, &f->err, "%zu.%s", (size_t)12, "attn_q"));
    assert_string_equal(buffer.data, "blk.12.attn_q");
    assert_string_equal(tr_text_copy(&f->arena, (tr_text){buffer.data, 6}, &f->err), "blk.12");
}

static void messages_are_printable_whatever_they_quote(void **state) {
    fixture *f = *state;
    tr_error_set(&f->err, TARE_ERROR_FORMAT, "%s", "é\x1b[2J\n\xff\xc2\x9b.");
    assert_string_equal(f->err.message, "é?[2J ???.");

    tr_buffer path = {.arena = &f->arena};
    for (int i = 0; i < 1000; i++)
        assert_true(tr_buffer_append(&path, BYTES("語"), &f->err));
    tr_error_set(&f->err, TARE_ERROR_FILE, "the cause");
    tr_error_prefix(&f->err, "%s", path.data);
    assert_error(f->err, TARE_ERROR_FILE, ": the cause");
    assert_int_equal(tr_utf8_valid_size(tr_text_of(f->err.message)), strlen(f->err.message));
}

static void every_character_survives_utf8(void **state) {
    (void)state;
    for (uint32_t character = 0; character <= 0x10ffff; character++) {
        char bytes[4];
        uint32_t decoded = 0;
        size_t length = tr_utf8_encode(character, bytes);
        bool surrogate = character >= 0xd800 && character <= 0xdfff;
        if (tr_utf8_decode(bytes, length - 1, &decoded) != 0 ||
            tr_utf8_decode(bytes, length, &decoded) != (surrogate ? 0 : length) ||
            (!surrogate && decoded != character))
            fail_msg("U+%04X", (unsigned)character);
    }
}

static void bad_utf8_is_named_by_its_byte(void **state) {
    fixture *f = *state;
    const char *bad[] = {"ab\x80", "ab\xc0\xaf", "ab\xe0\x9f\xbf", "ab\xf4\x90\x80\x80", "ab\xe8"};
    for (size_t i = 0; i < TR_COUNT(bad); i++) {
        assert_false(tr_utf8_check(tr_text_of(bad[i]), "the prompt", &f->err));
        assert_error(f->err, TARE_ERROR_FORMAT, "the prompt is not UTF-8: byte 2");
    }
}

static void files_decode_alike_however_they_were_saved(void **state) {
    fixture *f = *state;
    const tr_text saved[] = {
        BYTES("é\nz"),          BYTES("\xef\xbb\xbfé\r\nz"),
        BYTES("é\rz"),          BYTES("\xff\xfe\xe9\0\r\0\n\0z\0"),
        BYTES("\0\xe9\0\n\0z"), BYTES("\xff\xfe\0\0\xe9\0\0\0\n\0\0\0z\0\0\0")};
    tr_text text;
    for (size_t i = 0; i < TR_COUNT(saved); i++) {
        assert_true(tr_text_decode(&f->arena, saved[i], &text, &f->err));
        assert_text(text, "é\nz");
    }
    assert_false(tr_text_decode(&f->arena, BYTES("\xff\xfez\0\x3d\xd8z\0"), &text, &f->err));
    assert_error(f->err, TARE_ERROR_FORMAT, "damaged UTF-16 at byte 4");
}

static void integers_parse_to_the_ends_of_their_range(void **state) {
    (void)state;
    int64_t value;
    assert_true(tr_parse_integer(BYTES("+9223372036854775807"), &value) && value == INT64_MAX);
    assert_true(tr_parse_integer(BYTES("-9223372036854775808"), &value) && value == INT64_MIN);
    assert_true(tr_parse_integer(BYTES("-000"), &value) && value == 0);
    const char *bad[] = {
        "9223372036854775808", "-9223372036854775809", "", "-", " 1", "1.0", "0x1"};
    for (size_t i = 0; i < TR_COUNT(bad); i++)
        assert_false(tr_parse_integer(tr_text_of(bad[i]), &value));
}

static void doubles_are_spelled_as_python_spells_them(void **state) {
    (void)state;
    const struct {
        double value;
        const char *text;
    } cases[] = {{-0.0, "-0.0"},
                 {0.1, "0.1"},
                 {1e-4, "0.0001"},
                 {1e-5, "1e-05"},
                 {1e15, "1000000000000000.0"},
                 {1e16, "1e+16"},
                 {123.456, "123.456"},
                 {0x1p-44, "5.684341886080802e-14"},
                 {0x1p-1074, "5e-324"},
                 {0x1.fffffffffffffp1023, "1.7976931348623157e+308"}};
    char out[TR_DOUBLE_TEXT_BYTES];
    double value;
    for (size_t i = 0; i < TR_COUNT(cases); i++) {
        assert_text(tr_format_double(cases[i].value, out), cases[i].text);
        assert_true(tr_parse_double(tr_text_of(cases[i].text), &value));
        assert_true(value == cases[i].value && !signbit(value) == !signbit(cases[i].value));
    }
    assert_text(tr_format_double(-INFINITY, out), "-inf");
    assert_text(tr_format_double(NAN, out), "nan");
    const char *bad[] = {"", ".", "-", "1e", "1e+", "e5", "1.2.3", "1,5", "1 ", "0x10", "1e5.0"};
    for (size_t i = 0; i < TR_COUNT(bad); i++)
        assert_false(tr_parse_double(tr_text_of(bad[i]), &value));
}

static void every_half_survives_a_float(void **state) {
    (void)state;
    for (uint32_t half = 0; half <= UINT16_MAX; half++) {
        float value = tr_half_to_float((uint16_t)half);
        if ((half & 0x7fff) > 0x7c00)
            assert_true(isnan(value) && isnan(tr_half_to_float(tr_half_from_float(value))));
        else
            assert_int_equal(tr_half_from_float(value), half);
    }
    assert_true(tr_half_to_float(0x7bff) == TR_HALF_MAX);
    assert_true(tr_bfloat_to_float(0xc020) == -2.5f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(views_compare_by_their_bytes),
        TEST(hashes_spread_similar_names_over_a_table),
        TEST(a_buffer_stays_terminated),
        TEST(messages_are_printable_whatever_they_quote),
        TEST(every_character_survives_utf8),
        TEST(bad_utf8_is_named_by_its_byte),
        TEST(files_decode_alike_however_they_were_saved),
        TEST(integers_parse_to_the_ends_of_their_range),
        TEST(doubles_are_spelled_as_python_spells_them),
        TEST(every_half_survives_a_float),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
