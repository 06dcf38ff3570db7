#include "hub/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "hub/disk.h"
#include "hub/library.h"

bool hub_digest_open(hub_digest *digest, tare_error *err) {
    const char *const names[] = {"libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so", NULL};
    const hub_symbol symbols[] = {
        {"EVP_sha1", &digest->sha1},           {"EVP_sha256", &digest->sha256},
        {"EVP_MD_CTX_new", &digest->create},   {"EVP_DigestInit_ex", &digest->start},
        {"EVP_DigestUpdate", &digest->update}, {"EVP_DigestFinal_ex", &digest->finish},
        {"EVP_MD_CTX_free", &digest->destroy},
    };
    return hub_open_library(names, symbols, TR_COUNT(symbols), err);
}

static bool digest_failure(const hub_job *job) {
    return TR_FAIL(job->err, TARE_ERROR_SYSTEM, "libcrypto cannot compute its hash");
}

static bool start(const hub_digest *digest, void *context, const hub_file *file) {
    if (strlen(file->oid) == HUB_SHA256_DIGITS)
        return digest->start(context, digest->sha256(), NULL);
    char header[32];
    int size = snprintf(header, sizeof header, "blob %" PRIu64, file->size);
    return digest->start(context, digest->sha1(), NULL) &&
           digest->update(context, header, (size_t)size + 1); /* Git hashes the zero too */
}

static bool feed(const hub_job *job, const hub_digest *digest, void *context, int descriptor) {
    char chunk[64 * TR_KIB];
    for (off_t at = 0; tr_not_cancelled(job->cancelled, job->err);) {
        ssize_t size = pread(descriptor, chunk, sizeof chunk, at);
        if (size <= 0)
            return size == 0 || hub_system_failure(job, "read", "it back");
        if (!digest->update(context, chunk, (size_t)size))
            return digest_failure(job);
        at += size;
    }
    return false;
}

bool hub_digest_file(const hub_job *job, const hub_digest *digest, const hub_file *file,
                     int descriptor, char hex[HUB_SHA256_DIGITS + 1]) {
    unsigned char hash[HUB_SHA256_DIGITS / 2];
    unsigned size = 0;
    void *context = digest->create();
    bool ok = ((context && start(digest, context, file)) || digest_failure(job)) &&
              feed(job, digest, context, descriptor) &&
              (digest->finish(context, hash, &size) || digest_failure(job));
    digest->destroy(context);
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", hash[i]);
    return ok;
}
