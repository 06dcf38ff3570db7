/* A listener's address, which Winsock and POSIX treat alike. */
#include "server/net.h"

#include <stdio.h>
#include <string.h>

#ifdef _WIN32
#include "base/os/api_windows.h"

/* These need windows.h first. */
#include <winsock2.h>
#include <ws2tcpip.h>

typedef SOCKET system_socket;
#else
#include <netdb.h>
#include <sys/socket.h>

typedef int system_socket;
#endif

/* Clients are surest to try that of version 4. */
const struct addrinfo *net_choose_address(const struct addrinfo *found) {
    for (const struct addrinfo *address = found; address; address = address->ai_next)
        if (address->ai_family == AF_INET)
            return address;
    return found;
}

bool net_describe(net_listener *listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[64], port[8];
    if (getsockname((system_socket)listener->socket, (struct sockaddr *)&address, &size) != 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    snprintf(listener->url, sizeof listener->url,
             strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
    listener->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    return true;
}
