/* Streams and events. A wait runs no more work than it must. */
#include "standin.h"

#define EVENT_FLAGS 3u

/* A graph, an upload, or a wait for a place in another stream. */
typedef struct work {
    struct work *next;
    struct graph *graph;
    bool faults;
    void *to;
    const void *from;
    size_t bytes;
    bool is_pinned;
    handle stream;
    uint64_t place;
} work;

_Thread_local tr_cu_stream owed_wait;

/* ---- Queues ---- */

static void enqueue(object *stream, work added) {
    work **link = &stream->first;
    while (*link)
        link = &(*link)->next;
    *link = memcpy(resized(NULL, sizeof added), &added, sizeof added);
    stream->queued++;
}

static void dequeue(object *stream) {
    work *gone = stream->first;
    stream->first = gone->next;
    stream->done++;
    if (gone->graph)
        graph_release(gone->graph);
    free(gone);
}

static void abandon(object *stream) {
    while (stream->first)
        dequeue(stream);
}

static void check_upload(const work *w) {
    const object *memory = memory_holding(KIND_allocations, w->to, w->bytes);
    if (!memory)
        complain("an upload of %zu bytes does not lie in one live allocation", w->bytes);
    object_use(KIND_allocations, (void *)memory->handle);
    if (w->is_pinned && !memory_holding(KIND_pinned, w->from, w->bytes))
        complain("the source of an upload of %zu bytes does not lie in live memory", w->bytes);
}

static void run_until(handle of, uint64_t place);

static void run(const work *w) {
    if (w->faults) {
        state.has_faulted = true;
        state.failures++;
    } else if (w->graph) {
        graph_run(w->graph);
    } else if (w->to) {
        check_upload(w);
        memcpy(w->to, w->from, w->bytes);
    } else {
        run_until(w->stream, w->place);
    }
}

static void run_until(handle of, uint64_t place) {
    object *stream = object_find(KIND_streams, of);
    for (; stream && stream->done < place; dequeue(stream))
        if (!state.has_faulted)
            run(stream->first);
}

/* ---- Streams ---- */

tr_cu_result do_StreamCreate(tr_cu_stream *created, unsigned flags) {
    if (flags != TR_CU_STREAM_NON_BLOCKING)
        complain("the stream would wait for the default one, which in HIP is the host's too");
    object *stream = object_add(KIND_streams);
    stream->release = abandon;
    *created = (tr_cu_stream)stream->handle;
    return TR_CU_SUCCESS;
}

tr_cu_result do_StreamDestroy(tr_cu_stream stream) {
    object *gone = object_use(KIND_streams, stream);
    run_until(gone->handle, gone->queued);
    object_remove(gone);
    return TR_CU_SUCCESS;
}

tr_cu_result do_StreamSynchronize(tr_cu_stream stream) {
    run_until((handle)stream, object_use(KIND_streams, stream)->queued);
    if (stream == owed_wait)
        owed_wait = NULL;
    return TR_CU_SUCCESS;
}

tr_cu_result do_StreamWaitEvent(tr_cu_stream stream, tr_cu_event event, unsigned flags) {
    const object *awaited = object_use(KIND_events, event);
    if (flags)
        complain("it is given flags");
    enqueue(object_use(KIND_streams, stream),
            (work){.stream = settings.drop_events ? 0 : awaited->stream, .place = awaited->queued});
    return TR_CU_SUCCESS;
}

tr_cu_result do_MemcpyHtoDAsync(tr_cu_address to, const void *from, size_t bytes,
                                tr_cu_stream stream) {
    object *queue = object_use(KIND_streams, stream);
    work upload = {.to = (void *)(uintptr_t)to, .from = from, .bytes = bytes};
    upload.is_pinned = memory_holding(KIND_pinned, from, 1) != NULL;
    check_upload(&upload);
    enqueue(queue, upload);
    if (!upload.is_pinned)
        owed_wait = stream;
    if (settings.early)
        run_until(queue->handle, queue->queued);
    return TR_CU_SUCCESS;
}

tr_cu_result do_GraphLaunch(tr_cu_executable executable, tr_cu_stream stream) {
    enqueue(object_use(KIND_streams, stream),
            (work){.graph = graph_share(object_use(KIND_executables, executable)->graph),
                   .faults = state.calls[CALL_GraphLaunch] == settings.lose});
    return TR_CU_SUCCESS;
}

/* ---- Events ---- */

tr_cu_result do_EventCreate(tr_cu_event *created, unsigned flags) {
    if (flags & ~EVENT_FLAGS)
        complain("%#x are not an event's flags", flags);
    *created = (tr_cu_event)object_add(KIND_events)->handle;
    return TR_CU_SUCCESS;
}

tr_cu_result do_EventDestroy(tr_cu_event event) {
    object_remove(object_use(KIND_events, event));
    return TR_CU_SUCCESS;
}

tr_cu_result do_EventRecord(tr_cu_event event, tr_cu_stream stream) {
    object *recorded = object_use(KIND_events, event);
    recorded->queued = object_use(KIND_streams, stream)->queued;
    recorded->stream = (handle)stream;
    return TR_CU_SUCCESS;
}

tr_cu_result do_EventSynchronize(tr_cu_event event) {
    const object *awaited = object_use(KIND_events, event);
    run_until(awaited->stream, awaited->queued);
    return TR_CU_SUCCESS;
}
