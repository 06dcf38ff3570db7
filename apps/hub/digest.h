/* The hash that names a blob: SHA-256 for a Git LFS file, and Git's SHA-1 for any other. */
#ifndef TARE_APPS_HUB_DIGEST_H
#define TARE_APPS_HUB_DIGEST_H

#include "hub/job.h"

/* OpenSSL's EVP digest functions. Their types are opaque, so its headers are not needed. */
typedef struct hub_digest {
    const void *(*sha1)(void);
    const void *(*sha256)(void);
    void *(*create)(void);
    int (*start)(void *context, const void *algorithm, void *engine);
    int (*update)(void *context, const void *data, size_t size);
    int (*finish)(void *context, unsigned char *hash, unsigned *size);
    void (*destroy)(void *context);
} hub_digest;

bool hub_digest_open(hub_digest *digest, tare_error *err);

/* Hashes what the descriptor holds, in the way that `file->oid` was made. */
bool hub_digest_file(const hub_job *job, const hub_digest *digest, const hub_file *file,
                     int descriptor, char hex[HUB_SHA256_DIGITS + 1]);

#endif
