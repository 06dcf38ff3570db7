/* The listing of `tare devices`, which --list-devices prints too. */
#ifndef TARE_APPS_CLI_DEVICES_H
#define TARE_APPS_CLI_DEVICES_H

#include "common/app.h"
#include "common/device_settings.h"

/* A back end that will not load is listed with its reason, and is no failure. */
bool devices_list(app_context *app, const device_settings *settings, bool as_json, tare_error *err);

#endif
