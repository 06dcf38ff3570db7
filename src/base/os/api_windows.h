/* The Windows API, as of Windows 10. */
#ifndef TR_BASE_OS_API_WINDOWS_H
#define TR_BASE_OS_API_WINDOWS_H

#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0a00
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#endif
