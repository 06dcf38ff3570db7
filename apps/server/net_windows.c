/* Sockets, waiting and the console's events on Windows. */
#include "server/net.h"

#include <stdio.h>

#include "base/error.h"
#include "base/os/api_windows.h"
#include "common/os.h"

/* These need windows.h first. */
#include <winsock2.h>
#include <ws2tcpip.h>

#define DISCARD_BYTES (32 * 1024)
#define SOCKET_FLAGS (WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT)

/* It never blocks. `copied` may be NULL. */
static net_socket open_socket(int family, int type, WSAPROTOCOL_INFOW *copied) {
    SOCKET made =
        WSASocketW(family, type, copied ? FROM_PROTOCOL_INFO : 0, copied, 0, SOCKET_FLAGS);
    if (made != INVALID_SOCKET)
        ioctlsocket(made, (long)FIONBIO, &(u_long){1});
    return (net_socket)made;
}

/* ---- Listening ---- */

/* Returns Winsock's error, or 0. Here SO_REUSEADDR would let two servers share a port, and a port
 * that was just given up is free without it. */
static int listen_on(net_listener *listener, const struct addrinfo *address) {
    listener->socket = open_socket(address->ai_family, SOCK_STREAM, NULL);
    SOCKET made = (SOCKET)listener->socket;
    if (made != INVALID_SOCKET && bind(made, address->ai_addr, (int)address->ai_addrlen) == 0 &&
        listen(made, SOMAXCONN) == 0 && net_describe(listener))
        return 0;
    int code = WSAGetLastError();
    net_close(listener->socket);
    listener->socket = NET_NO_SOCKET;
    return code;
}

bool net_listen(net_listener *listener, const char *host, int port, tare_error *err) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    *listener = (net_listener){.socket = NET_NO_SOCKET};
    int code = getaddrinfo(host, service, &hints, &found);
    if (code)
        return TR_FAIL(err, TARE_ERROR_SYSTEM, "--host: cannot find '%.200s': Windows error %d",
                       host, code);
    code = listen_on(listener, net_choose_address(found));
    freeaddrinfo(found);
    if (code == WSAEADDRINUSE || code == WSAEACCES) /* Windows keeps ranges for its services */
        return TR_FAIL(err, TARE_ERROR_SYSTEM,
                       "port %d of %s is in use; choose another with --port, or 0 for any", port,
                       host);
    return !code || TR_FAIL(err, TARE_ERROR_SYSTEM,
                            "cannot listen on port %d of %s: Windows error %d", port, host, code);
}

/* ---- Sockets ---- */

void net_close(net_socket socket) {
    if (socket != NET_NO_SOCKET)
        closesocket((SOCKET)socket);
}

void net_break(net_socket socket) {
    if (socket != NET_NO_SOCKET)
        shutdown((SOCKET)socket, SD_BOTH);
}

net_socket net_duplicate(net_socket socket) {
    WSAPROTOCOL_INFOW copied;
    return WSADuplicateSocketW((SOCKET)socket, GetCurrentProcessId(), &copied) == 0
               ? open_socket(FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO, &copied)
               : NET_NO_SOCKET;
}

static bool is_open_after(int received) {
    return received > 0 || (received < 0 && WSAGetLastError() == WSAEWOULDBLOCK);
}

bool net_discard(net_socket socket) {
    char bytes[DISCARD_BYTES];
    return is_open_after(recv((SOCKET)socket, bytes, sizeof bytes, 0));
}

/* There is no pair of sockets. One that is connected to itself hears nobody else. */
bool net_bell_open(net_bell *bell, tare_error *err) {
    struct sockaddr_in self = {.sin_family = AF_INET};
    self.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int size = sizeof self;
    bell->heard = bell->rung = open_socket(AF_INET, SOCK_DGRAM, NULL);
    SOCKET made = (SOCKET)bell->heard;
    return (made != INVALID_SOCKET && bind(made, (struct sockaddr *)&self, size) == 0 &&
            getsockname(made, (struct sockaddr *)&self, &size) == 0 &&
            connect(made, (struct sockaddr *)&self, size) == 0) ||
           TR_FAIL(err, TARE_ERROR_SYSTEM, "cannot make a socket: Windows error %d",
                   WSAGetLastError());
}

void net_bell_ring(const net_bell *bell) {
    send((SOCKET)bell->rung, "", 1, 0);
}

void net_bell_close(net_bell *bell) {
    net_close(bell->heard);
}

/* ---- Waiting ---- */

static int peek(net_socket socket) {
    return recv((SOCKET)socket, &(char){0}, 1, MSG_PEEK);
}

/* The end of input shows only where no further request lies before it. */
void net_wait(net_watch *watches, size_t count, int timeout_ms) {
    WSAPOLLFD polled[NET_MAX_WATCHES];
    for (size_t i = 0; i < count; i++) {
        const net_watch *w = &watches[i];
        bool reads = w->reads || (!w->writes && peek(w->socket) <= 0);
        short events = (short)((reads ? POLLRDNORM : 0) | (w->writes ? POLLWRNORM : 0));
        polled[i] = (WSAPOLLFD){(SOCKET)w->socket, events, 0};
    }
    bool any = WSAPoll(polled, (ULONG)count, timeout_ms) > 0;
    for (size_t i = 0; i < count; i++) {
        net_watch *w = &watches[i];
        w->is_ready = any && polled[i].revents &&
                      (w->reads || w->writes || polled[i].revents & (POLLHUP | POLLERR) ||
                       !is_open_after(peek(w->socket)));
    }
}

/* ---- The process ---- */

/* If this fails, the first socket says so. */
void net_prepare_process(void) {
    WSADATA about;
    (void)WSAStartup(MAKEWORD(2, 2), &about);
}

/* The handler has a thread of its own, and must be done with the bell before it is closed. */
static SRWLOCK ringing = SRWLOCK_INIT;
static const net_bell *bell_to_ring;
static atomic_int signal_count;

/* Ctrl-Break stands for SIGTERM. */
static BOOL WINAPI on_signal(DWORD event) {
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT)
        return FALSE;
    if (event == CTRL_C_EVENT)
        *os_interrupted() = true;
    atomic_fetch_add(&signal_count, 1);
    AcquireSRWLockExclusive(&ringing);
    if (bell_to_ring)
        net_bell_ring(bell_to_ring);
    ReleaseSRWLockExclusive(&ringing);
    return TRUE;
}

void net_catch_signals(const net_bell *bell) {
    AcquireSRWLockExclusive(&ringing);
    bell_to_ring = bell;
    ReleaseSRWLockExclusive(&ringing);
    if (bell)
        SetConsoleCtrlHandler(on_signal, TRUE);
}

int net_signal_count(void) {
    return signal_count;
}
