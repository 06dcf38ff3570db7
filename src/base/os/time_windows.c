/* Clocks on Windows. */
#include "base/os/api_windows.h"
#include "base/system.h"

uint64_t tr_clock_ns(void) {
    LARGE_INTEGER counter, frequency;
    QueryPerformanceCounter(&counter);
    QueryPerformanceFrequency(&frequency);
    uint64_t ticks = (uint64_t)counter.QuadPart, per_second = (uint64_t)frequency.QuadPart;
    return ticks / per_second * 1000000000 + ticks % per_second * 1000000000 / per_second;
}

static int day_number(int year, int month, int day) {
    SYSTEMTIME date = {.wYear = (WORD)year, .wMonth = (WORD)month, .wDay = (WORD)day};
    FILETIME ticks = {0, 0}; /* of 100 ns */
    SystemTimeToFileTime(&date, &ticks);
    return (int)(((uint64_t)ticks.dwHighDateTime << 32 | ticks.dwLowDateTime) / 10000000 / 86400);
}

struct tm tr_local_time(void) {
    SYSTEMTIME now;
    TIME_ZONE_INFORMATION zone;
    GetLocalTime(&now);
    return (struct tm){.tm_year = now.wYear - 1900,
                       .tm_mon = now.wMonth - 1,
                       .tm_mday = now.wDay,
                       .tm_yday = day_number(now.wYear, now.wMonth, now.wDay) -
                                  day_number(now.wYear, 1, 1),
                       .tm_wday = now.wDayOfWeek,
                       .tm_hour = now.wHour,
                       .tm_min = now.wMinute,
                       .tm_sec = now.wSecond,
                       .tm_isdst = GetTimeZoneInformation(&zone) == TIME_ZONE_ID_DAYLIGHT};
}
