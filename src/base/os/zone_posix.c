/* A zone's file lists its past changes of offset, and ends with a rule for all later ones. */
#include "base/os/zone_posix.h"

#define HOUR ((int64_t)3600)
#define DAY (24 * HOUR)
#define HEADER_BYTES 44

typedef struct offset {
    int64_t seconds; /* east of Greenwich */
    bool summer;
} offset;

/* ---- The calendar, in days from 1 January 1970 ---- */

static int64_t divide_down(int64_t value, int64_t unit) {
    return value / unit - (value % unit < 0);
}

static int64_t year_start(int64_t year) {
    int64_t past = year - 1;
    int64_t leap_days = divide_down(past, 4) - divide_down(past, 100) + divide_down(past, 400);
    return 365 * past + leap_days - 719162;
}

static bool is_leap(int64_t year) {
    return year_start(year + 1) - year_start(year) == 366;
}

/* January is 0, and the next year's is 12. */
static int64_t month_start(int64_t year, int month) {
    static const int16_t before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    return year_start(year) + before[month] + (month >= 2 && is_leap(year));
}

static int64_t year_of(int64_t day) {
    int64_t year = 1971 + divide_down(day * 400, 146097); /* never too early */
    while (year_start(year) > day)
        year--;
    return year;
}

static int weekday_of(int64_t day) {
    return (int)((day % 7 + 11) % 7);
}

static struct tm calendar_time(int64_t seconds, bool summer) {
    int64_t day = divide_down(seconds, DAY), year = year_of(day);
    int month = 11, clock = (int)(seconds - day * DAY);
    while (month_start(year, month) > day)
        month--;
    return (struct tm){.tm_year = (int)(year - 1900),
                       .tm_mon = month,
                       .tm_mday = (int)(day - month_start(year, month)) + 1,
                       .tm_yday = (int)(day - year_start(year)),
                       .tm_wday = weekday_of(day),
                       .tm_hour = clock / 3600,
                       .tm_min = clock / 60 % 60,
                       .tm_sec = clock % 60,
                       .tm_isdst = summer};
}

/* ---- The rule, such as CET-1CEST,M3.5.0,M10.5.0/3 ---- */

typedef struct rule {
    const char *at, *end;
    bool damaged;
} rule;

static bool next_within(const rule *r, char first, char last) {
    return r->at < r->end && *r->at >= first && *r->at <= last;
}

static bool take(rule *r, char c) {
    bool found = next_within(r, c, c);
    r->at += found;
    return found;
}

static void expect(rule *r, char c) {
    r->damaged |= !take(r, c);
}

static int take_number(rule *r, int least, int most) {
    int value = 0;
    r->damaged |= !next_within(r, '0', '9');
    while (next_within(r, '0', '9') && value <= most)
        value = value * 10 + (*r->at++ - '0');
    r->damaged |= value < least || value > most;
    return r->damaged ? least : value;
}

static bool take_name(rule *r) {
    const char *start = r->at;
    if (take(r, '<')) {
        while (r->at < r->end && !take(r, '>'))
            r->at++;
    } else {
        while (next_within(r, 'A', 'Z') || next_within(r, 'a', 'z'))
            r->at++;
    }
    return r->at > start;
}

static int64_t take_duration(rule *r) {
    bool negative = !take(r, '+') && take(r, '-');
    int64_t seconds = take_number(r, 0, 167) * HOUR;
    for (int64_t unit = 60; unit && take(r, ':'); unit /= 60)
        seconds += take_number(r, 0, 59) * unit;
    return negative ? -seconds : seconds;
}

static int64_t take_day(rule *r, int64_t year) {
    if (take(r, 'J')) { /* a count that skips 29 February */
        int day = take_number(r, 1, 365);
        return year_start(year) + day - 1 + (day >= 60 && is_leap(year));
    }
    if (!take(r, 'M'))
        return year_start(year) + take_number(r, 0, 365);
    int month = take_number(r, 1, 12) - 1;
    expect(r, '.');
    int64_t week = take_number(r, 1, 5) - 1;
    expect(r, '.');
    int64_t first = month_start(year, month);
    int64_t day = first + (take_number(r, 0, 6) - weekday_of(first) + 7) % 7 + 7 * week;
    return day < month_start(year, month + 1) ? day : day - 7; /* the fifth week is the last */
}

/* Gives the moment in the local time that was in force before it. */
static int64_t take_change(rule *r, int64_t year) {
    expect(r, ',');
    int64_t day = take_day(r, year);
    return day * DAY + (take(r, '/') ? take_duration(r) : 2 * HOUR);
}

static offset offset_by_rule(rule r, int64_t now, offset otherwise) {
    take_name(&r);
    offset found = {-take_duration(&r), false}; /* rules count westward */
    if (take_name(&r)) {
        int64_t summer = next_within(&r, ',', ',') ? found.seconds + HOUR : -take_duration(&r);
        int64_t year = year_of(divide_down(now + found.seconds, DAY));
        int64_t start = take_change(&r, year) - found.seconds;
        int64_t end = take_change(&r, year) - summer;
        if (start < end ? start <= now && now < end : now < end || start <= now)
            found = (offset){summer, true};
    }
    expect(&r, '\n');
    return r.damaged ? otherwise : found;
}

/* ---- The file ---- */

static uint64_t big_endian(const char *data, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | (uint8_t)data[i];
    return value;
}

typedef struct table {
    size_t changes, types;
    const char *times; /* then a type's number for each change, then six bytes for each type */
} table;

static bool take_table(tr_text *rest, size_t time_bytes, table *found) {
    if (rest->size < HEADER_BYTES || !tr_text_starts_with(*rest, tr_text_of("TZif")))
        return false;
    /* Two kinds of flag, leap seconds, changes, types, and letters of names. */
    const size_t item_bytes[] = {1, 1, time_bytes + 4, time_bytes + 1, 6, 1};
    uint64_t counts[TR_COUNT(item_bytes)], size = HEADER_BYTES;
    for (size_t i = 0; i < TR_COUNT(item_bytes); i++) {
        counts[i] = big_endian(rest->data + 20 + 4 * i, 4);
        size += counts[i] * item_bytes[i];
    }
    if (size > rest->size)
        return false;
    *found = (table){counts[3], counts[4], rest->data + HEADER_BYTES};
    *rest = (tr_text){rest->data + size, rest->size - size};
    return true;
}

static offset offset_in_zone(tr_text zone, int64_t now) {
    offset found = {0, false};
    table narrow, wide;
    if (!take_table(&zone, 4, &narrow) || !take_table(&zone, 8, &wide))
        return found;
    size_t past = 0;
    while (past < wide.changes && (int64_t)big_endian(wide.times + 8 * past, 8) <= now)
        past++;
    size_t type = past ? (uint8_t)wide.times[8 * wide.changes + past - 1] : 0;
    if (type < wide.types) {
        const char *record = wide.times + 9 * wide.changes + 6 * type;
        found = (offset){(int32_t)big_endian(record, 4), record[4] != 0};
    }
    rule later = {zone.data, zone.data + zone.size, false};
    return past == wide.changes && take(&later, '\n') ? offset_by_rule(later, now, found) : found;
}

struct tm tr_zone_time(tr_text zone, int64_t seconds) {
    offset found = offset_in_zone(zone, seconds);
    return calendar_time(seconds + found.seconds, found.summer);
}
