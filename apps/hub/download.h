/* Bringing files into the cache. A blob gets its name only once its hash has been checked. */
#ifndef TARE_APPS_HUB_DOWNLOAD_H
#define TARE_APPS_HUB_DOWNLOAD_H

#include "hub/http.h"

/* Puts each file in its commit's snapshot, in order, and downloads those that the cache lacks. */
bool hub_download(const hub_job *job, hub_http *http, const hub_listing *files);

#endif
