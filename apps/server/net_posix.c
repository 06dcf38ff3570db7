/* Sockets, waiting and signals on POSIX systems. */
#include "server/net.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.h"
#include "common/os.h"

#define DISCARD_BYTES (32 * TR_KIB)

/* A worker process must not inherit them. */
static bool configure(int socket) {
    return fcntl(socket, F_SETFD, FD_CLOEXEC) == 0 && fcntl(socket, F_SETFL, O_NONBLOCK) == 0;
}

/* ---- Listening ---- */

/* Returns an errno, or 0. */
static int listen_on(net_listener *listener, const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM, 0), on = 1;
    listener->socket = fd;
    if (fd >= 0 && configure(fd) && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 &&
        net_describe(listener))
        return 0;
    int code = errno;
    net_close(fd);
    listener->socket = NET_NO_SOCKET;
    return code;
}

bool net_listen(net_listener *listener, const char *host, int port, tare_error *err) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *found;
    *listener = (net_listener){.socket = NET_NO_SOCKET};
    int code = getaddrinfo(host, service, &hints, &found);
    if (code)
        return TR_FAIL(err, TARE_ERROR_SYSTEM, "--host: cannot find '%.200s': %s", host,
                       gai_strerror(code));
    code = listen_on(listener, net_choose_address(found));
    freeaddrinfo(found);
    if (code == EADDRINUSE)
        return TR_FAIL(err, TARE_ERROR_SYSTEM,
                       "port %d of %s is in use; choose another with --port, or 0 for any", port,
                       host);
    return !code || TR_FAIL(err, TARE_ERROR_SYSTEM, "cannot listen on port %d of %s: %s", port,
                            host, strerror(code));
}

/* ---- Sockets ---- */

void net_close(net_socket socket) {
    if (socket != NET_NO_SOCKET)
        close((int)socket);
}

void net_break(net_socket socket) {
    if (socket != NET_NO_SOCKET)
        shutdown((int)socket, SHUT_RDWR);
}

net_socket net_duplicate(net_socket socket) {
    return fcntl((int)socket, F_DUPFD_CLOEXEC, 0);
}

static bool is_open_after(ssize_t received) {
    return received > 0 || (received < 0 && (errno == EAGAIN || errno == EINTR));
}

bool net_discard(net_socket socket) {
    char bytes[DISCARD_BYTES];
    return is_open_after(recv((int)socket, bytes, sizeof bytes, MSG_DONTWAIT));
}

bool net_bell_open(net_bell *bell, tare_error *err) {
    int ends[2] = {NET_NO_SOCKET, NET_NO_SOCKET};
    bool ok =
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && configure(ends[0]) && configure(ends[1]);
    *bell = (net_bell){ends[0], ends[1]};
    return ok || TR_FAIL(err, TARE_ERROR_SYSTEM, "cannot make a socket: %s", strerror(errno));
}

/* A write that finds the buffer full is not needed. */
void net_bell_ring(const net_bell *bell) {
    ssize_t written = write((int)bell->rung, "", 1);
    (void)written;
}

void net_bell_close(net_bell *bell) {
    net_close(bell->heard);
    net_close(bell->rung);
}

/* ---- Waiting ---- */

#ifdef POLLRDHUP
static short hang_up_events(net_socket socket) {
    (void)socket;
    return POLLRDHUP;
}

static bool has_hung_up(net_socket socket) {
    (void)socket;
    return true;
}
#else
/* The end of input shows only where no further request lies before it. */
static short hang_up_events(net_socket socket) {
    return recv((int)socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0 ? 0 : POLLIN;
}

static bool has_hung_up(net_socket socket) {
    return !is_open_after(recv((int)socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT));
}
#endif

void net_wait(net_watch *watches, size_t count, int timeout_ms) {
    struct pollfd polled[NET_MAX_WATCHES];
    for (size_t i = 0; i < count; i++) {
        const net_watch *w = &watches[i];
        short events = (short)((w->reads ? POLLIN : 0) | (w->writes ? POLLOUT : 0));
        polled[i] = (struct pollfd){(int)w->socket, events ? events : hang_up_events(w->socket), 0};
    }
    bool any = poll(polled, count, timeout_ms) > 0;
    for (size_t i = 0; i < count; i++) {
        net_watch *w = &watches[i];
        w->is_ready = any && polled[i].revents &&
                      (w->reads || w->writes || polled[i].revents & (POLLHUP | POLLERR) ||
                       has_hung_up(w->socket));
    }
}

/* ---- The process ---- */

void net_prepare_process(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < NET_MAX_WATCHES) {
        files.rlim_cur = TR_MIN(files.rlim_max, NET_MAX_WATCHES);
        setrlimit(RLIMIT_NOFILE, &files);
    }
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1); /* or each thread that reaches a codec or a driver leaves a heap */
#endif
}

static const net_bell *_Atomic bell_to_ring;
static atomic_int signal_count;

static void on_signal(int number) {
    int saved = errno;
    const net_bell *bell = bell_to_ring;
    if (number == SIGINT)
        *os_interrupted() = true;
    signal_count++;
    if (bell)
        net_bell_ring(bell);
    errno = saved;
}

void net_catch_signals(const net_bell *bell) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    bell_to_ring = bell;
    sigemptyset(&action.sa_mask);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

int net_signal_count(void) {
    return signal_count;
}
