/* What a repository holds, by the hub's account. */
#ifndef TARE_APPS_HUB_LISTING_H
#define TARE_APPS_HUB_LISTING_H

#include "hub/http.h"

#define HUB_MAX_LISTING_BYTES (64 * TR_MIB)

/* Lists the newest commit of the main branch. `hurry` allows one short try at the first request,
 * for a caller that has something to fall back on. */
bool hub_listing_fetch(const hub_job *job, hub_http *http, bool hurry, hub_listing *listing);

/* To and from the JSON of the hub's tree call. Parsing adds to the listing. */
bool hub_listing_parse(const hub_job *job, tr_text json, hub_listing *listing);
bool hub_listing_write(const hub_job *job, const hub_listing *listing, tr_buffer *json);

#endif
