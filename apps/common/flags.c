#include "common/flags.h"

#include "base/error.h"
#include "base/number.h"

#define HELP_COLUMN 34

tr_text flag_take_item(tr_text *rest, char separator) {
    const char *end = memchr(rest->data, separator, rest->size);
    tr_text item = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = end ? (tr_text){end + 1, rest->size - item.size - 1} : (tr_text){0};
    return item;
}

/* ---- Values ---- */

static bool expected(const char *what, const flag_use *use, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_ARGUMENT, "expected %s, but found '%.200s'", what, use->value);
}

static bool expected_number(const char *what, const flag_use *use, tare_error *err) {
    char range[128];
    snprintf(range, sizeof range, "%s from %.10g to %.10g", what, use->flag->least,
             use->flag->most);
    return expected(range, use, err);
}

static int choice_index(const flag_spec *flag, const char *value) {
    tr_text rest = tr_text_of(flag->value);
    if (flag->value[0] == '[')
        rest = (tr_text){rest.data + 1, rest.size - 2};
    for (int index = 0; rest.data; index++)
        if (tr_text_is(flag_take_item(&rest, '|'), value))
            return index;
    return -1;
}

static bool parse_integer(const flag_spec *flag, tr_text text, int32_t *result) {
    int64_t value;
    if (!tr_parse_integer(text, &value) || (double)value < flag->least ||
        (double)value > flag->most)
        return false;
    *result = (int32_t)value;
    return true;
}

bool flag_set(const flag_use *use, tare_error *err) {
    (void)err;
    *(bool *)use->field = true;
    return true;
}

bool flag_clear(const flag_use *use, tare_error *err) {
    (void)err;
    *(bool *)use->field = false;
    return true;
}

bool flag_text(const flag_use *use, tare_error *err) {
    (void)err;
    *(const char **)use->field = use->value;
    return true;
}

bool flag_texts(const flag_use *use, tare_error *err) {
    text_list *list = use->field;
    const char **items =
        tr_grow(use->arena, list->items, &list->capacity, list->count + 1, sizeof *items, err);
    if (!items)
        return false;
    list->items = items;
    items[list->count++] = use->value;
    return true;
}

bool flag_choice(const flag_use *use, tare_error *err) {
    int index = choice_index(use->flag, use->value);
    *(int *)use->field = index;
    return index >= 0 || expected(use->flag->value, use, err);
}

bool flag_integer(const flag_use *use, tare_error *err) {
    return parse_integer(use->flag, tr_text_of(use->value), use->field) ||
           expected_number("a whole number", use, err);
}

typedef bool number_parser(const flag_spec *flag, tr_text text, int32_t *result);

static bool read_list(const flag_use *use, number_parser *parse, tare_error *err) {
    number_list *list = use->field;
    for (tr_text rest = tr_text_of(use->value); rest.data;) {
        if (list->count == TR_COUNT(list->items))
            return TR_FAIL(err, TARE_ERROR_ARGUMENT, "takes at most %zu values", list->count);
        if (!parse(use->flag, flag_take_item(&rest, ','), &list->items[list->count++]))
            return expected_number("a comma list of whole numbers", use, err);
    }
    return true;
}

bool flag_numbers(const flag_use *use, tare_error *err) {
    return read_list(use, parse_integer, err);
}

static bool parse_amount(const flag_spec *flag, tr_text text, int32_t *result) {
    *result = tr_text_is(text, "auto") ? AMOUNT_AUTO : AMOUNT_ALL;
    if (!tr_text_is(text, "auto") && !tr_text_is(text, "all") && !parse_integer(flag, text, result))
        return false;
    if (*result < AMOUNT_AUTO)
        *result = AMOUNT_ALL;
    return true;
}

bool flag_amount(const flag_use *use, tare_error *err) {
    given_amount *field = use->field;
    field->is_given = true;
    return parse_amount(use->flag, tr_text_of(use->value), &field->value) ||
           expected("a count, auto or all", use, err);
}

bool flag_amounts(const flag_use *use, tare_error *err) {
    return read_list(use, parse_amount, err);
}

static bool read_real(const flag_use *use, double *value, tare_error *err) {
    return (tr_parse_double(tr_text_of(use->value), value) && *value >= use->flag->least &&
            *value <= use->flag->most) ||
           expected_number("a number", use, err);
}

bool flag_real(const flag_use *use, tare_error *err) {
    double value;
    if (!read_real(use, &value, err))
        return false;
    *(float *)use->field = (float)value;
    return true;
}

bool flag_double(const flag_use *use, tare_error *err) {
    return read_real(use, use->field, err);
}

bool flag_bytes(const flag_use *use, tare_error *err) {
    static const char units[] = "KkMmGgTt";
    size_t digits = strspn(use->value, "0123456789.");
    const char *suffix = use->value + digits;
    const char *unit = *suffix ? strchr(units, *suffix) : NULL;
    double bytes = 0;
    bool ok = tr_parse_double((tr_text){use->value, digits}, &bytes);
    if (unit) {
        bytes *= (double)((uint64_t)1024 << (unit - units) / 2 * 10);
        suffix += suffix[1] == 'i' ? 2 : 1;
    }
    if (!ok || (*suffix && strcmp(suffix, "B") != 0) || bytes >= 0x1p63 || (bytes > 0 && bytes < 1))
        return expected("a size such as 512M or 1.5G", use, err);
    *(uint64_t *)use->field = (uint64_t)bytes;
    return true;
}

bool flag_ignore(const flag_use *use, tare_error *err) {
    (void)use, (void)err;
    return true;
}

bool flag_refuse(const flag_use *use, tare_error *err) {
    return TR_FAIL(err, TARE_ERROR_ARGUMENT, "not supported: %s", use->flag->help);
}

bool flag_refuse_unless_off(const flag_use *use, tare_error *err) {
    tr_text given = tr_text_of(use->value), off = tr_text_of(use->flag->value);
    double a, b;
    if (tr_text_equal(given, off) ||
        (tr_parse_double(given, &a) && tr_parse_double(off, &b) && a == b))
        return true;
    return TR_FAIL(err, TARE_ERROR_ARGUMENT, "only %s is supported: %s", use->flag->value,
                   use->flag->help);
}

/* ---- Parsing ---- */

bool flag_spells(tr_text typed, tr_text name) {
    if (typed.size != name.size)
        return false;
    for (size_t i = 0; i < name.size; i++)
        if (typed.data[i] != name.data[i] && !(typed.data[i] == '_' && name.data[i] == '-'))
            return false;
    return true;
}

static const flag_spec *find(const flag_group *groups, tr_text typed, size_t *offset) {
    for (const flag_group *group = groups; group->flags; group++) {
        for (const flag_spec *flag = group->flags; flag->names; flag++) {
            *offset = group->offset + flag->offset;
            for (tr_text rest = tr_text_of(flag->names); rest.data;)
                if (flag_spells(typed, flag_take_item(&rest, ' ')))
                    return flag;
        }
    }
    return NULL;
}

/* Finds a flag's value, after "=" or in the next argument, which it then steps over. */
static bool take_value(flag_use *use, const char *attached, char ***arguments, tare_error *err) {
    const char *form = use->flag->value, *next = (*arguments)[1];
    if (attached) {
        use->value = attached;
        return form || TR_FAIL(err, TARE_ERROR_ARGUMENT, "takes no value");
    }
    if (!form || (form[0] == '[' && (!next || choice_index(use->flag, next) < 0)))
        return true;
    if (!next)
        return TR_FAIL(err, TARE_ERROR_ARGUMENT, "expected %s after it", form);
    use->value = *++*arguments;
    return true;
}

bool flags_parse(const flag_group *groups, char **arguments, void *settings, tr_arena *arena,
                 bool *wants_help, tare_error *err) {
    for (bool has_operand = false; *arguments; arguments++) {
        const char *argument = *arguments;
        bool is_operand = argument[0] != '-';
        tr_text name = {argument, is_operand ? 0 : strcspn(argument, "=")};
        *wants_help = tr_text_is(name, "-h") || tr_text_is(name, "--help");
        if (*wants_help)
            return true;

        size_t offset = 0;
        flag_use use = {.flag = find(groups, name, &offset), .value = "", .arena = arena};
        use.field = (char *)settings + offset;
        if (is_operand && (!use.flag || has_operand))
            return TR_FAIL(err, TARE_ERROR_ARGUMENT,
                           "unexpected argument '%.200s'; a model goes after -m, and a value with "
                           "spaces in quotes",
                           argument);
        if (!use.flag)
            return TR_FAIL(err, TARE_ERROR_ARGUMENT, "unknown flag %.*s; --help lists the flags",
                           TR_QUOTE(name));
        has_operand |= is_operand;
        const char *attached = is_operand            ? argument
                               : argument[name.size] ? argument + name.size + 1
                                                     : NULL;
        if (!take_value(&use, attached, &arguments, err) || !use.flag->parse(&use, err))
            return !is_operand && TR_FAIL_IN(err, "%.*s", TR_QUOTE(name));
    }
    return true;
}

/* ---- Help ---- */

static void print_flag(const flag_spec *flag, output *out) {
    size_t column = 0;
    for (tr_text rest = tr_text_of(flag->names); rest.data;) {
        tr_text name = flag_take_item(&rest, ' ');
        output_print(out, "%s%.*s", column ? ", " : "  ", TR_QUOTE(name));
        column += 2 + name.size;
    }
    if (flag->value) {
        const char *space = flag->names[0] ? " " : "";
        output_print(out, "%s%s", space, flag->value);
        column += strlen(space) + strlen(flag->value);
    }
    if (column + 2 > HELP_COLUMN) {
        output_print(out, "\n");
        column = 0;
    }
    output_print(out, "%*s%s\n", (int)(HELP_COLUMN - column), "", flag->help);
}

void flags_print_help(const flag_group *groups, output *out) {
    for (const flag_group *group = groups; group->flags; group++) {
        if (!group->title)
            continue;
        output_print(out, "\n%s:\n", group->title);
        for (const flag_spec *flag = group->flags; flag->names; flag++) {
            size_t offset;
            tr_text first_name = {flag->names, strcspn(flag->names, " ")};
            if (flag->help && find(groups, first_name, &offset) == flag)
                print_flag(flag, out);
        }
    }
}
