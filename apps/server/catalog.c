#include "server/catalog.h"

#include "media/system.h"

#define NS_PER_SECOND 1000000000

bool catalog_open(catalog *c, app_context *app, serve_settings *settings, tare_error *err) {
    *c = (catalog){.app = app, .settings = settings};
    tr_mutex_init(&c->lock);
    tr_condition_init(&c->changed);
    return catalog_discover(c, settings, err) &&
           (c->runtime = model_open_runtime(&settings->model, err)) != NULL;
}

void catalog_close(catalog *c) {
    for (size_t i = 0; i < c->count; i++) {
        handles_close(&c->models[i].open);
        tr_arena_release(&c->models[i].facts.arena);
    }
    tare_runtime_close(c->runtime);
}

served_model *catalog_find(const catalog *c, const char *id, model_kind kind, tare_error *err) {
    served_model *last = NULL;
    size_t count = 0;
    for (served_model *m = c->models; m < c->models + c->count; m++) {
        if (id && strcmp(m->source.id, id) == 0)
            return m;
        if (m->source.kind == kind) {
            last = m;
            count++;
        }
    }
    if (count == 1 && (!id || !c->settings->models_folder))
        return last;
    if (!count)
        tr_error_set(err, TARE_ERROR_FILE, "this server has no model that %s",
                     kind == KIND_TEXT ? "writes text" : "generates pictures");
    else if (id)
        tr_error_set(err, TARE_ERROR_FILE, "no model has the id '%.200s'; /v1/models lists them",
                     id);
    else
        tr_error_set(err, TARE_ERROR_ARGUMENT, "it is required; /v1/models lists them");
    return NULL;
}

/* Models on one back end share its worker. */
tr_process_usage catalog_system_usage(catalog *c) {
    tr_process_usage usage = tr_process_usage_now();
    tr_mutex_lock(&c->lock);
    for (size_t i = 0; i < c->count; i++) {
        int64_t id = c->models[i].facts.worker_process_id;
        for (size_t earlier = 0; id && earlier < i; earlier++)
            id = c->models[earlier].facts.worker_process_id == id ? 0 : id;
        if (id)
            usage.private_bytes += tr_process_usage_of(id).private_bytes;
    }
    tr_mutex_unlock(&c->lock);
    return usage;
}

/* ---- Sleep. The static functions are called with the lock held, and may let go of it. ---- */

static bool is_present(const served_model *m) {
    return m->state != MODEL_UNLOADED && m->state != MODEL_ASLEEP;
}

static bool is_idle(const served_model *m) {
    return m->state == MODEL_AWAKE && !m->users;
}

static int32_t count_present(const catalog *c, const served_model *but) {
    int32_t count = 0;
    for (const served_model *m = c->models; m < c->models + c->count; m++)
        count += m != but && is_present(m);
    return count;
}

static void set_state(catalog *c, served_model *m, model_state state) {
    m->state = state;
    tr_condition_wake_all(&c->changed);
}

/* Once no model is awake. */
static void release_leftovers(catalog *c) {
    tr_mutex_unlock(&c->lock);
    for (size_t i = 0; tare_backend_name(i); i++)
        tare_backend_unload(c->runtime, tare_backend_name(i), NULL);
    system_return_heap();
    tr_mutex_lock(&c->lock);
}

static void put_to_sleep(catalog *c, served_model *m) {
    model_handles open = m->open;
    m->open = (model_handles){0};
    m->facts.worker_process_id = 0;
    m->must_sleep = false;
    m->state = MODEL_CLOSING;
    tr_mutex_unlock(&c->lock);
    handles_close(&open);
    app_note(c->app, "%s is asleep", m->source.id);
    tr_mutex_lock(&c->lock);
    if (!c->is_loading && !count_present(c, m)) {
        c->is_loading = true; /* so that no load finds its driver going */
        release_leftovers(c);
        c->is_loading = false;
    }
    m->totals.sleeps++;
    set_state(c, m, MODEL_ASLEEP);
}

bool catalog_sleep(catalog *c, served_model *m, bool dismisses, tare_error *err) {
    tr_mutex_lock(&c->lock);
    while (m->state == MODEL_CLOSING)
        tr_condition_wait(&c->changed, &c->lock);
    bool is_needed = m->users || m->claims || m->state == MODEL_LOADING;
    if (!is_needed && m->state == MODEL_AWAKE)
        put_to_sleep(c, m);
    m->is_dismissed |= dismisses && !is_needed;
    tr_mutex_unlock(&c->lock);
    return !is_needed ||
           TR_FAIL(err, TARE_ERROR_BUSY, "%s is serving requests, so it stays awake", m->source.id);
}

static uint64_t bedtime_ns(const catalog *c, const served_model *m) {
    int32_t seconds = c->settings->idle_seconds;
    return seconds >= 0 && is_idle(m) && !m->claims ? m->used_ns + (uint64_t)seconds * NS_PER_SECOND
                                                    : UINT64_MAX;
}

uint64_t catalog_next_sleep_ns(catalog *c) {
    uint64_t next = UINT64_MAX;
    tr_mutex_lock(&c->lock);
    for (size_t i = 0; i < c->count; i++)
        next = TR_MIN(next, bedtime_ns(c, &c->models[i]));
    tr_mutex_unlock(&c->lock);
    return next;
}

void catalog_sleep_idle(catalog *c) {
    tr_mutex_lock(&c->lock);
    for (size_t i = 0; i < c->count; i++)
        if (bedtime_ns(c, &c->models[i]) <= tr_clock_ns())
            put_to_sleep(c, &c->models[i]);
    tr_mutex_unlock(&c->lock);
}

/* ---- Making room ---- */

/* The idle go before the busy, and then the least recently used. One that is closing is best. */
static served_model *choose_sleeper(catalog *c, const served_model *but) {
    served_model *best = NULL;
    for (served_model *m = c->models; m < c->models + c->count; m++) {
        if (m != but && m->state == MODEL_CLOSING)
            return m;
        if (m != but && m->state == MODEL_AWAKE &&
            (!best || (is_idle(m) != is_idle(best) ? is_idle(m) : m->used_ns < best->used_ns)))
            best = m;
    }
    return best;
}

/* A busy model first finishes the requests that it has. */
static bool evict_one(lease *l, bool waits) {
    catalog *c = l->catalog;
    served_model *m = choose_sleeper(c, l->model);
    if (!m || (!waits && m->users))
        return false;
    uint64_t sleeps = m->totals.sleeps;
    while (m->totals.sleeps == sleeps && !l->cancelled) {
        m->must_sleep = m->state == MODEL_AWAKE;
        if (is_idle(m))
            put_to_sleep(c, m);
        else
            tr_condition_wait(&c->changed, &c->lock);
    }
    m->must_sleep = false;
    tr_condition_wake_all(&c->changed);
    return !l->cancelled;
}

/* It holds its own model awake, so it must not wait: a loader may be waiting for that one. */
bool lease_make_room(lease *l) {
    tr_mutex_lock(&l->catalog->lock);
    bool has_made = evict_one(l, false);
    tr_mutex_unlock(&l->catalog->lock);
    return has_made;
}

/* The most that the others' sleep could give back. */
static tare_bytes held_by_others(const catalog *c, const served_model *but) {
    tare_bytes sum = {0};
    for (const served_model *m = c->models; m < c->models + c->count; m++) {
        if (m == but || !is_present(m))
            continue;
        tare_bytes held = handles_memory(&m->open).total;
        sum.private_bytes += TR_MAX(held.private_bytes, m->facts.planned.private_bytes);
        sum.device_bytes += TR_MAX(held.device_bytes, m->facts.planned.device_bytes);
    }
    return sum;
}

/* Whether the planner, and not a flag, has left part of the model to the CPU. */
static bool is_crowded_off_gpu(const tare_plan *plan, const device_settings *device) {
    bool is_free = !device_is_cpu(device) && !device->streams_weights &&
                   (!device->gpu_layers.is_given || device->gpu_layers.value == AMOUNT_AUTO);
    return is_free && (!plan->gpu_layers || plan->gpu_layers < plan->layers ||
                       (plan->cpu_expert_layers && !device->cpu_expert_layers.is_given));
}

/* `others` is what they held before or after, since one may go to sleep or begin a picture
 * meanwhile. */
static bool plan_unlocked(lease *l, loading *job, tare_plan *plan, tare_bytes *others,
                          tare_error *err) {
    catalog *c = l->catalog;
    tare_bytes before = held_by_others(c, l->model);
    tr_mutex_unlock(&c->lock);
    bool ok = loading_plan(job, plan, err);
    tr_mutex_lock(&c->lock);
    *others = held_by_others(c, l->model);
    others->private_bytes = TR_MAX(others->private_bytes, before.private_bytes);
    others->device_bytes = TR_MAX(others->device_bytes, before.device_bytes);
    return ok;
}

/* Whether it would not fit with all the others asleep. What is available may be UINT64_MAX. */
static bool is_hopeless(const tare_plan *plan, tare_bytes others) {
    return tr_less(plan->memory.peak_private_bytes, others.private_bytes) > plan->available_bytes;
}

static bool may_shrink(const loading *job) {
    return job->catalog->settings->model.sessions <= 0 && job->slot_count > 1;
}

typedef enum remedy { REMEDY_NONE, REMEDY_EVICT, REMEDY_FEWER_SLOTS } remedy;

/* Nobody is put to sleep for a model that would not fit even then. A plan that fails is taken for
 * one that is short of device memory; if it has another cause, the load names it. */
static remedy choose_remedy(lease *l, loading *job) {
    catalog *c = l->catalog;
    tare_plan plan;
    tare_bytes others;
    tare_error err;
    bool is_planned = plan_unlocked(l, job, &plan, &others, &err);
    if (!is_planned && err.status != TARE_ERROR_MEMORY)
        return REMEDY_NONE;
    bool is_crowded = is_planned && is_crowded_off_gpu(&plan, &c->settings->model.device);
    bool is_short = !is_planned || !plan.fits;
    bool could_fit = !is_planned || !is_hopeless(&plan, others);
    if ((is_short && could_fit && others.private_bytes) || (is_crowded && others.device_bytes))
        return REMEDY_EVICT;
    return may_shrink(job) && (is_short || (is_crowded && plan.gpu_layers)) ? REMEDY_FEWER_SLOTS
                                                                            : REMEDY_NONE;
}

static void find_room(lease *l, loading *job) {
    for (remedy r; !l->cancelled && (r = choose_remedy(l, job)) != REMEDY_NONE;) {
        if (r == REMEDY_FEWER_SLOTS)
            job->slot_count /= 2;
        else
            evict_one(l, true);
    }
}

static bool is_one_too_many(const lease *l) {
    int32_t most_awake = l->catalog->settings->most_awake;
    return most_awake && count_present(l->catalog, l->model) >= most_awake;
}

static void make_way(lease *l) {
    while (is_one_too_many(l) && evict_one(l, true)) {
    }
}

/* Fails if the model could not load even at its smallest, with all the others asleep. A plan that
 * they crowd off the GPU has more private memory than it would then. */
static bool check_could_load(lease *l, loading least, tare_error *err) {
    tare_plan plan;
    tare_bytes others;
    least.slot_count = may_shrink(&least) ? 1 : least.slot_count;
    least.drops_projector |= least.source->projector_is_found;
    if (!plan_unlocked(l, &least, &plan, &others, err))
        return err->status == TARE_ERROR_MEMORY;
    return !is_hopeless(&plan, others) ||
           (others.device_bytes &&
            is_crowded_off_gpu(&plan, &l->catalog->settings->model.device)) ||
           TR_FAIL(err, TARE_ERROR_MEMORY,
                   "%s needs %zu MiB of private memory, and with every other model asleep there "
                   "would be %zu MiB",
                   least.source->id, tr_divide_up(plan.memory.peak_private_bytes, TR_MIB),
                   (size_t)((plan.available_bytes + others.private_bytes) / TR_MIB));
}

/* ---- Waking ---- */

static bool open_unlocked(loading *job, tare_error *err) {
    catalog *c = job->catalog;
    tr_mutex_unlock(&c->lock);
    bool ok = tr_not_cancelled(job->cancelled, err) && loading_open(job, err);
    tr_mutex_lock(&c->lock);
    if (!ok && count_present(c, NULL) == 1)
        release_leftovers(c);
    return ok;
}

/* It takes its memory for each picture, and so little to open that trying is the plan. */
static bool load_painter(lease *l, loading *job, tare_error *err) {
    while (!open_unlocked(job, err))
        if (err->status != TARE_ERROR_MEMORY || (!evict_one(l, true) && !l->cancelled))
            return false;
    make_way(l);
    if (tr_not_cancelled(job->cancelled, err))
        return true;
    handles_close(&job->open);
    return false;
}

/* Planning takes as long as loading a small model, so a model that fitted before, and is alone,
 * tries without. */
static bool load(lease *l, loading *job, bool was_awake, tare_error *err) {
    catalog *c = l->catalog;
    if (job->source->kind == KIND_PICTURES)
        return load_painter(l, job, err);
    if (is_one_too_many(l) && !check_could_load(l, *job, err))
        return false;
    make_way(l);
    if (was_awake && !count_present(c, l->model) && job->slot_count == l->model->slot_count) {
        bool ok = open_unlocked(job, err);
        if (ok || err->status != TARE_ERROR_MEMORY)
            return ok;
    }
    find_room(l, job);
    return open_unlocked(job, err);
}

static bool wake(lease *l, tare_error *err) {
    catalog *c = l->catalog;
    served_model *m = l->model;
    model_state before = m->state;
    loading job = {c, &m->source, &l->cancelled, catalog_wanted_slots(c, &m->source),
                   .drops_projector = before == MODEL_ASLEEP && !m->sees};
    c->is_loading = true;
    m->state = MODEL_LOADING;
    m->is_dismissed = false;
    bool ok = load(l, &job, before == MODEL_ASLEEP, err);
    c->is_loading = false;
    if (ok) {
        tr_arena_release(&m->facts.arena);
        m->facts = job.facts;
        m->open = job.open;
        m->slot_count = job.slot_count;
        m->sees = m->open.model && tare_model_get_info(m->open.model)->feature_size;
        m->totals.loads++;
    }
    set_state(c, m, ok ? MODEL_AWAKE : before);
    return ok;
}

/* ---- Leases ---- */

static bool claim(lease *l, tare_error *err) {
    served_model *m = l->model;
    int32_t queue_size = l->catalog->settings->queue_size;
    l->has_claim = m->claims < m->slot_count + queue_size;
    m->claims += l->has_claim;
    m->totals.refusals += !l->has_claim;
    return l->has_claim ||
           TR_FAIL(err, TARE_ERROR_BUSY,
                   "the queue is full: %d requests may run and %d wait; try again shortly",
                   (int)m->slot_count, (int)queue_size);
}

bool lease_begin(lease *l, served_model *m, bool claims, tare_error *err) {
    catalog *c = l->catalog;
    tr_mutex_lock(&c->lock);
    l->model = m;
    bool ok = !claims || claim(l, err);
    while (ok && (m->state != MODEL_AWAKE || m->must_sleep)) {
        if (!tr_not_cancelled(&l->cancelled, err))
            ok = false;
        else if (!is_present(m) && !c->is_loading)
            ok = wake(l, err);
        else
            tr_condition_wait(&c->changed, &c->lock);
    }
    l->is_user = ok;
    m->users += ok;
    tr_mutex_unlock(&c->lock);
    return ok;
}

bool lease_wait_for_turn(lease *l, tare_error *err) {
    catalog *c = l->catalog;
    served_model *m = l->model;
    tr_mutex_lock(&c->lock);
    lease **link = &m->queue;
    while (*link)
        link = &(*link)->next;
    *link = l;
    while (!l->cancelled && (m->queue != l || m->running == m->slot_count))
        tr_condition_wait(&c->changed, &c->lock);
    for (link = &m->queue; *link != l;)
        link = &(*link)->next;
    *link = l->next;
    l->has_turn = tr_not_cancelled(&l->cancelled, err);
    m->running += l->has_turn;
    tr_condition_wake_all(&c->changed);
    tr_mutex_unlock(&c->lock);
    return l->has_turn;
}

/* A slot is continued only if most of it is of use. Otherwise the oldest is overwritten, and the
 * library copies into it whatever prefix another holds. */
void lease_take_slot(lease *l, const int32_t *held) {
    const model_handles *open = &l->model->open;
    int32_t best = -1, best_score = 0;
    tr_mutex_lock(&l->catalog->lock);
    for (int32_t i = 0; i < l->model->slot_count; i++) {
        if (open->slots[i].is_taken)
            continue;
        int32_t score = held[i] > tare_session_length(open->sessions[i]) / 2 ? held[i] : 0;
        if (best < 0 || score > best_score ||
            (score == best_score && open->slots[i].used_ns < open->slots[best].used_ns)) {
            best = i;
            best_score = score;
        }
    }
    l->slot = &open->slots[best]; /* there are no more turns than slots */
    l->slot->is_taken = true;
    l->session = open->sessions[best];
    tr_mutex_unlock(&l->catalog->lock);
}

void lease_end(lease *l, tare_status outcome) {
    catalog *c = l->catalog;
    served_model *m = l->model;
    if (!m)
        return;
    tr_mutex_lock(&c->lock);
    if (l->slot)
        *l->slot = (struct slot){.used_ns = tr_clock_ns()};
    m->running -= l->has_turn;
    m->claims -= l->has_claim;
    m->users -= l->is_user;
    if (l->is_user) {
        m->used_ns = tr_clock_ns();
        m->must_sleep |= outcome == TARE_ERROR_CHANGED; /* the next request loads the new file */
    }
    l->has_turn = l->has_claim = l->is_user = false;
    l->session = NULL;
    tr_condition_wake_all(&c->changed);
    if (m->must_sleep && is_idle(m))
        put_to_sleep(c, m);
    tr_mutex_unlock(&c->lock);
}

void lease_cancel(lease *l) {
    tr_mutex_lock(&l->catalog->lock);
    l->cancelled = true;
    if (l->session)
        tare_session_cancel(l->session);
    if (l->has_turn)
        tare_diffuser_cancel(l->model->open.diffuser);
    tr_condition_wake_all(&l->catalog->changed);
    tr_mutex_unlock(&l->catalog->lock);
}
