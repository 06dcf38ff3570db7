/* Which of a repository's files a request means. */
#ifndef TARE_APPS_HUB_CHOOSE_H
#define TARE_APPS_HUB_CHOOSE_H

#include "hub/job.h"

typedef struct hub_choice {
    hub_listing needed;    /* weights come last, so a folder that has them all has everything */
    const char *model;     /* the file to load, or NULL for the whole folder */
    const char *projector; /* or NULL */
} hub_choice;

/* Every path chosen stays inside the folder that it is joined to. Sorts the listing. */
bool hub_choose(const hub_job *job, hub_listing *listing, hub_choice *choice);

#endif
