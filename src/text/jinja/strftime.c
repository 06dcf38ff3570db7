/* strftime_now, in English whatever the host's locale. */
#include <stdio.h>

#include "base/system.h"
#include "text/jinja/builtins.h"

static void put_time(jinja *j, tr_text format, const struct tm *t);

/* `flag` is '-' for no padding, '_' for spaces or '0' for zeros. */
static void put_number(jinja *j, int number, int width, char flag) {
    char text[16];
    snprintf(text, sizeof text, flag == '_' ? "%*d" : "%0*d", flag == '-' ? 0 : width, number);
    put(j, text);
}

static void put_name(jinja *j, const char *name, bool whole) {
    tr_jinja_put(j, (tr_text){name, whole ? strlen(name) : 3});
}

static void put_field(jinja *j, char field, char flag, const struct tm *t) {
    static const char *const days[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                       "Thursday", "Friday", "Saturday"};
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    char spaced = flag ? flag : '_';
    switch (field) {
    case 'a':
    case 'A': put_name(j, days[t->tm_wday], field == 'A'); break;
    case 'b':
    case 'h':
    case 'B': put_name(j, months[t->tm_mon], field == 'B'); break;
    case 'Y': put_number(j, t->tm_year + 1900, 4, flag); break;
    case 'y': put_number(j, t->tm_year % 100, 2, flag); break;
    case 'm': put_number(j, t->tm_mon + 1, 2, flag); break;
    case 'd': put_number(j, t->tm_mday, 2, flag); break;
    case 'e': put_number(j, t->tm_mday, 2, spaced); break;
    case 'j': put_number(j, t->tm_yday + 1, 3, flag); break;
    case 'u': put_number(j, (t->tm_wday + 6) % 7 + 1, 1, flag); break;
    case 'w': put_number(j, t->tm_wday, 1, flag); break;
    case 'H': put_number(j, t->tm_hour, 2, flag); break;
    case 'I': put_number(j, (t->tm_hour + 11) % 12 + 1, 2, flag); break;
    case 'M': put_number(j, t->tm_min, 2, flag); break;
    case 'S': put_number(j, t->tm_sec, 2, flag); break;
    case 'p': put(j, t->tm_hour < 12 ? "AM" : "PM"); break;
    case 'F': put_time(j, tr_text_of("%Y-%m-%d"), t); break;
    case 'D':
    case 'x': put_time(j, tr_text_of("%m/%d/%y"), t); break;
    case 'T':
    case 'X': put_time(j, tr_text_of("%H:%M:%S"), t); break;
    case 'R': put_time(j, tr_text_of("%H:%M"), t); break;
    case 'c': put_time(j, tr_text_of("%a %b %e %H:%M:%S %Y"), t); break;
    case 'z':
    case 'Z': break; /* transformers asks for a time with no zone */
    case '%': put(j, "%"); break;
    default: tr_jinja_fail(j, "strftime_now does not support %%%c", field);
    }
}

static void put_time(jinja *j, tr_text format, const struct tm *t) {
    for (size_t at = 0; at < format.size && tr_jinja_spend(j, 1); at++) {
        if (format.data[at] != '%' || at + 1 == format.size) {
            tr_jinja_put(j, cut(format, at, at + 1));
            continue;
        }
        char flag = '\0';
        if (at + 2 < format.size && is_one_of(format.data[at + 1], "-_0"))
            flag = format.data[++at];
        put_field(j, format.data[++at], flag, t);
    }
}

value tr_jinja_strftime_now(jinja *j, const call *c) {
    struct tm now = tr_local_time();
    size_t mark = j->text.size;
    tr_jinja_spend(j, 4096); /* the zone is read from a file */
    put_time(j, tr_jinja_need_string(j, c->name, c->at[0]), &now);
    return take_string(j, mark);
}
