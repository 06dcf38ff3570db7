/* Takes up a placement, and leaves it. fit.c chooses it. */
#include "engine/model.h"

bool tr_post_load(tr_post *post, tr_account *account, tr_signals *signals,
                  const atomic_bool *cancelled, tare_progress_fn *on_progress, void *user,
                  tare_error *err) {
    post->loaded = post->backend->load(post->device, account, &post->job, signals, err);
    if (!post->loaded)
        return false;
    for (tr_progress sent = {0, 1}; post->backend->fill && sent.done < sent.total;) {
        if (!tr_not_cancelled(cancelled, err) ||
            !post->backend->fill(post->device, post->loaded, &sent, err))
            return false;
        if (on_progress && sent.total && !on_progress(user, sent.done, sent.total))
            return TR_FAIL(err, TARE_CANCELLED, "cancelled");
    }
    return true;
}

void tr_post_unload(tr_post *post) {
    if (post->loaded)
        post->backend->unload(post->device, post->loaded);
    post->loaded = 0;
}

bool tr_placement_take(tare_model *model, const atomic_bool *cancelled,
                       tare_progress_fn *on_progress, void *user, tare_error *err) {
    tr_placement *p = &model->placement;
    const tare_plan *plan = &p->plan;
    if (!tr_plan_check(model->weights.path, plan, err))
        return false;
    uint64_t sessions = (uint64_t)model->options.sessions;
    tare_bytes own = plan->memory.total;
    own.private_bytes -= plan->session_bytes * sessions;
    own.device_bytes -= plan->session_device_bytes * sessions;
    tr_model_promise(model, &p->promised, own);

    tr_post *cpu = &p->posts[TR_ON_CPU];
    if ((cpu->job.program || (model->info.feature_size && p->encoder_side == TR_ON_CPU)) &&
        !(cpu->device = tr_registry_acquire_cpu(&model->runtime->registry, err)))
        return false;
    for (tr_post *post = p->posts; post < p->posts + TR_SIDES; post++)
        if (post->job.program && !tr_post_load(post, &model->object.account, &model->signals,
                                               cancelled, on_progress, user, err))
            return false;
    return true;
}

void tr_placement_leave(tare_model *model) {
    tr_placement *p = &model->placement;
    tr_model_promise(model, &p->promised, (tare_bytes){0});
    for (tr_post *post = p->posts; post < p->posts + TR_SIDES; post++) {
        tr_post_unload(post);
        tr_registry_release(&model->runtime->registry, post->device);
    }
    tr_arena_release(&p->arena);
    *p = (tr_placement){0};
}

void tr_model_promise(tare_model *model, tare_bytes *promised, tare_bytes bytes) {
    uint64_t more_on_device = bytes.device_bytes - promised->device_bytes; /* or, wrapping, less */
    atomic_fetch_add(&model->runtime->promised_bytes,
                     bytes.private_bytes - promised->private_bytes);
    if (more_on_device) {
        atomic_fetch_add(&model->promised_device_bytes, more_on_device);
        atomic_fetch_add(&model->placement.posts[TR_ON_GPU].device->promised_bytes, more_on_device);
    }
    *promised = bytes;
}

tare_bytes tr_model_available(tare_model *model) {
    tare_bytes bytes = {.private_bytes = tr_runtime_available(model->runtime, 0)};
    const tr_device *gpu = model->placement.posts[TR_ON_GPU].device;
    uint64_t budget = model->options.device_budget_bytes;
    if (gpu && budget) {
        bytes.device_bytes = tr_less(budget, atomic_load(&model->promised_device_bytes));
    } else if (gpu) {
        tare_device about = tr_registry_describe(&model->runtime->registry, gpu);
        bytes.device_bytes = tr_device_available(gpu, &about);
    }
    return bytes;
}
