/* What the server needs of the operating system: sockets, waiting, and the signals that stop it. */
#ifndef TARE_APPS_SERVER_NET_H
#define TARE_APPS_SERVER_NET_H

#include "base/common.h"

typedef intptr_t net_socket;

#define NET_NO_SOCKET (-1)
#define NET_MAX_WATCHES 1024

typedef struct net_listener {
    net_socket socket;
    char url[96]; /* with the port that it got */
    bool is_loopback;
} net_listener;

bool net_listen(net_listener *listener, const char *host, int port, tare_error *err);

/* These accept NET_NO_SOCKET. Breaking ends the traffic, and leaves the closing to the owner. */
void net_close(net_socket socket);
void net_break(net_socket socket);

/* A second handle, which keeps the connection open; or NET_NO_SOCKET. */
net_socket net_duplicate(net_socket socket);

/* Drops some of what has arrived, and never blocks. Returns false once no more can come. */
bool net_discard(net_socket socket);

/* Ends a wait from another thread. Watch `heard`, and discard what it holds. */
typedef struct net_bell {
    net_socket heard, rung;
} net_bell;

bool net_bell_open(net_bell *bell, tare_error *err);
void net_bell_ring(const net_bell *bell);
void net_bell_close(net_bell *bell);

typedef struct net_watch {
    net_socket socket;
    bool reads, writes; /* with neither, it waits for the peer to hang up */
    bool is_ready;
} net_watch;

/* Waits for any of them, or for a signal. A negative timeout is none. */
void net_wait(net_watch *watches, size_t count, int timeout_ms);

/* Readies the process for many sockets and short-lived threads. */
void net_prepare_process(void);

/* From here on, SIGTERM and Ctrl-C are counted and ring the bell; the latter also sets
 * os_interrupted. Call it with NULL before closing the bell. */
void net_catch_signals(const net_bell *bell);
int net_signal_count(void);

/* ---- net_address.c, for each system's net_listen ---- */

struct addrinfo;

/* Which of a name's addresses to listen on. */
const struct addrinfo *net_choose_address(const struct addrinfo *found);

/* Fills in the rest from its socket. If it fails, the system's last error says why. */
bool net_describe(net_listener *listener);

#endif
