/* tare run --each: a caption for each picture in a folder. */
#ifndef TARE_APPS_CLI_EACH_H
#define TARE_APPS_CLI_EACH_H

#include "cli/run_settings.h"
#include "cli/survey.h"

/* Fails, after doing all the others, if any picture was skipped. */
bool each_caption(conversation *c, run_settings *s, tare_error *err);

/* Settles the model's settings as each_caption would for the whole folder, and writes nothing. */
bool each_forecast(conversation *c, run_settings *s, forecast *ahead, tare_error *err);

#endif
