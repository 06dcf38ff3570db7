/* A state is the set of places that the text so far may have reached. A place is a node and a
 * stack. A stack is the set of calls to which the node's rule may return, each with a stack of its
 * own. All calls of a rule at one point in the text share a stack, as in Earley's parser, so that
 * ambiguity does not multiply. Equal stacks have one id, and so equal states do too. */
#include "text/grammar/matcher.h"

#define MAX_PLACES 65536
#define MAX_CALLS (4 * MAX_PLACES)

/* A rule that counts has a tally on top of its stack: a lone frame of edge 0, which is empty and
 * leads to TR_RETURN, so that returning passes through it. */
typedef struct tr_frame {
    uint32_t edge;
    uint32_t count; /* of calls that the edge has made, this one included */
    uint32_t stack;
} tr_frame;

typedef struct tr_pending_call {
    uint32_t rank, rule;
    tr_frame frame;
} tr_pending_call;

static const tr_pair *places_of(const tr_matcher *m, tr_state state, size_t *count) {
    *count = tr_table_key_bytes(&m->states, state) / sizeof(tr_pair);
    return tr_table_key(&m->states, state);
}

static const tr_frame *frames_of(const tr_table *stacks, uint32_t stack, size_t *count) {
    *count = tr_table_key_bytes(stacks, stack) / sizeof(tr_frame);
    return tr_table_key(stacks, stack);
}

/* ---- Calls wait in a heap, so that a rule starts only when all its callers are known ---- */

static bool is_before(const tr_pending_call *a, const tr_pending_call *b) {
    if (a->rank != b->rank)
        return a->rank < b->rank;
    if (a->frame.edge != b->frame.edge)
        return a->frame.edge < b->frame.edge;
    if (a->frame.count != b->frame.count)
        return a->frame.count < b->frame.count;
    return a->frame.stack < b->frame.stack;
}

static void push_call(tr_matcher *m, uint32_t rule, tr_frame frame) {
    tr_pending_call call = {m->grammar.nodes[rule].rank, rule, frame};
    if (m->call_count == MAX_CALLS)
        tr_work_fail(&m->work, TARE_ERROR_LIMIT, "%s: it makes over %d calls at once",
                     m->work.excess, MAX_CALLS);
    m->calls = tr_work_grow(&m->work, m->calls, &m->call_capacity, m->call_count + 1, sizeof call);
    if (!tr_work_spend(&m->work, 4))
        return;
    size_t at = m->call_count++;
    for (; at && is_before(&call, &m->calls[(at - 1) / 2]); at = (at - 1) / 2)
        m->calls[at] = m->calls[(at - 1) / 2];
    m->calls[at] = call;
}

static tr_frame pop_call(tr_matcher *m) {
    tr_frame first = m->calls[0].frame;
    tr_pending_call last = m->calls[--m->call_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < m->call_count; at = child) {
        child += child + 1 < m->call_count && is_before(&m->calls[child + 1], &m->calls[child]);
        if (!is_before(&m->calls[child], &last))
            break;
        m->calls[at] = m->calls[child];
    }
    m->calls[at] = last;
    return first;
}

/* ---- Making a state ---- */

static void begin_state(tr_matcher *m) {
    tr_table_clear(&m->visits);
    m->places.count = m->call_count = 0;
}

static void visit(tr_matcher *m, uint32_t node, uint32_t stack) {
    tr_table_add(&m->visits, &(tr_pair){node, stack}, sizeof(tr_pair));
}

/* Goes on from an edge that has made `at.count` calls. */
static void go_on_calling(tr_matcher *m, tr_frame at) {
    const tr_edge *edge = &m->grammar.edges[at.edge];
    if (at.count >= edge->low)
        visit(m, edge->target, at.stack);
    if (at.count >= edge->high)
        return;
    if (at.count + 1 == edge->high && edge->target == TR_RETURN) {
        /* The last act of a rule takes over its stack, so right recursion does not deepen it. */
        size_t count;
        const tr_frame *frames = frames_of(&m->stacks, at.stack, &count);
        for (size_t i = 0; i < count; i++)
            push_call(m, edge->rule, frames[i]);
        return;
    }
    at.count += edge->high != TR_UNBOUNDED || at.count < edge->low;
    push_call(m, edge->rule, at);
}

static void pass_count(tr_matcher *m, const tr_edge *edge, uint32_t stack) {
    size_t count;
    const tr_frame *top = frames_of(&m->stacks, stack, &count);
    tr_frame tally = count == 1 && !top->edge ? *top : (tr_frame){.stack = stack};
    if (tally.count++ < edge->high)
        visit(m, edge->target, tr_table_add(&m->stacks, &tally, sizeof tally));
}

static void follow_edges(tr_matcher *m, uint32_t node, uint32_t stack) {
    const tr_grammar *g = &m->grammar;
    bool reads = node == TR_COMPLETE;
    for (uint32_t e = g->nodes[node].first_edge; e; e = g->edges[e].next, m->work.steps++) {
        if (g->edges[e].kind == TR_EDGE_EMPTY)
            visit(m, g->edges[e].target, stack);
        else if (g->edges[e].kind == TR_EDGE_COUNT)
            pass_count(m, &g->edges[e], stack);
        else if (g->edges[e].kind == TR_EDGE_CALL)
            go_on_calling(m, (tr_frame){e, 0, stack});
        else
            reads = true;
    }
    if (reads)
        tr_pairs_add(&m->places, node, stack);
}

/* Deals with the visits from `id` on, and with those that they cause. Returns the next id. */
static uint32_t spread(tr_matcher *m, uint32_t id, bool may_return) {
    for (; !m->work.failed && id < m->visits.size; id = tr_table_next(&m->visits, id)) {
        tr_pair place = *(const tr_pair *)tr_table_key(&m->visits, id);
        if (place.first != TR_RETURN) {
            follow_edges(m, place.first, place.second);
        } else if (may_return) {
            size_t count;
            const tr_frame *frames = frames_of(&m->stacks, place.second, &count);
            for (size_t i = 0; i < count; i++)
                go_on_calling(m, frames[i]);
        }
    }
    return id;
}

static void start_first_rule(tr_matcher *m) {
    uint32_t rule = m->calls[0].rule;
    size_t count = 0;
    while (m->call_count && m->calls[0].rule == rule) {
        tr_frame frame = pop_call(m);
        m->frames = tr_work_grow(&m->work, m->frames, &m->frame_capacity, count + 1, sizeof frame);
        if (!m->work.failed && (!count || memcmp(&m->frames[count - 1], &frame, sizeof frame) != 0))
            m->frames[count++] = frame;
    }
    visit(m, rule, tr_table_add(&m->stacks, m->frames, count * sizeof(tr_frame)));
}

static tr_state end_state(tr_matcher *m) {
    uint32_t next = spread(m, TR_FIRST_ID, true);
    while (!m->work.failed && m->call_count) {
        start_first_rule(m);
        next = spread(m, next, false);
    }
    if (m->places.count > MAX_PLACES)
        tr_work_fail(&m->work, TARE_ERROR_LIMIT, "%s: a text can go on in over %d ways",
                     m->work.excess, MAX_PLACES);
    if (!tr_work_spend(&m->work, 1) || !m->places.count)
        return TR_DEAD;
    tr_pairs_sort(&m->places);
    tr_state state = tr_table_add(&m->states, m->places.items, m->places.count * sizeof(tr_pair));
    return state ? state : TR_DEAD;
}

/* Visits the targets of the edges of one kind that read `value`. */
static void take_edges(tr_matcher *m, tr_state from, tr_edge_kind kind, uint32_t value) {
    const tr_grammar *g = &m->grammar;
    size_t count, edges = 0;
    const tr_pair *places = places_of(m, from, &count);
    for (size_t i = 0; i < count; i++) {
        for (uint32_t e = g->nodes[places[i].first].first_edge; e; e = g->edges[e].next, edges++) {
            const tr_edge *edge = &g->edges[e];
            if (edge->kind == kind && edge->low <= value && value <= edge->high)
                visit(m, edge->target, places[i].second);
        }
    }
    tr_work_spend(&m->work, edges / 4);
}

tr_state tr_matcher_find_move(tr_matcher *m, tr_state from, uint8_t byte) {
    if (m->work.failed)
        return TR_DEAD;
    begin_state(m);
    take_edges(m, from, TR_EDGE_BYTE, byte);
    tr_state to = end_state(m);
    if (!m->work.failed)
        tr_table_values(&m->states, from)[m->classes[byte]] = to;
    return to;
}

tr_state tr_matcher_read_token(tr_matcher *m, tare_token token, bool is_text, tr_state as_text) {
    begin_state(m);
    take_edges(m, m->state, TR_EDGE_TOKEN, (uint32_t)token);
    if (is_text)
        take_edges(m, m->state, TR_EDGE_TEXT_TOKEN, (uint32_t)token);
    size_t count = 0;
    const tr_pair *places = as_text == TR_DEAD ? NULL : places_of(m, as_text, &count);
    for (size_t i = 0; i < count; i++)
        visit(m, places[i].first, places[i].second);
    return end_state(m);
}

void tr_matcher_list_token_edges(const tr_matcher *m, void found(void *user, const tr_edge *edge),
                                 void *user) {
    const tr_grammar *g = &m->grammar;
    size_t count;
    const tr_pair *places = places_of(m, m->state, &count);
    for (size_t i = 0; i < count; i++)
        for (uint32_t e = g->nodes[places[i].first].first_edge; e; e = g->edges[e].next)
            if (g->edges[e].kind >= TR_EDGE_TOKEN)
                found(user, &g->edges[e]);
}

/* Places are in order, and no node that reads comes before TR_COMPLETE. */
bool tr_matcher_is_complete(const tr_matcher *m, tr_state state) {
    size_t count;
    return state != TR_DEAD && places_of(m, state, &count)->first == TR_COMPLETE;
}

bool tr_matcher_can_read(const tr_matcher *m, tr_state state) {
    size_t count;
    const tr_pair *places = places_of(m, state, &count);
    return places[count - 1].first != TR_COMPLETE;
}

/* ---- Forgetting ---- */

/* A stack's one value is 0 if it is not in use, and later its new id. */
static void mark_stack(const tr_table *stacks, tr_pairs *marked, uint32_t stack) {
    if (stack && !*tr_table_values(stacks, stack)) {
        *tr_table_values(stacks, stack) = 1;
        tr_pairs_add(marked, stack, 0);
    }
}

static uint32_t new_id(const tr_table *old, uint32_t stack) {
    return stack ? *tr_table_values(old, stack) : 0;
}

/* Keeps the stacks that the places use, in their old order, which sorted lists depend on. Nothing
 * here can fail, because every table has held more. */
static void keep_stacks(tr_matcher *m, const tr_table *old, tr_pairs *places) {
    tr_table_clear(&m->stacks);
    TR_EACH_ID (id, old) {
        if (!new_id(old, id))
            continue;
        size_t count;
        tr_frame *frames = (tr_frame *)frames_of(old, id, &count);
        for (size_t i = 0; i < count; i++)
            frames[i].stack = new_id(old, frames[i].stack);
        *tr_table_values(old, id) = tr_table_add(&m->stacks, frames, count * sizeof *frames);
    }
    for (size_t i = 0; i < places->count; i++)
        places->items[i].second = new_id(old, places->items[i].second);
}

static size_t copy_places(const tr_matcher *m, tr_state state, tr_pairs *to) {
    size_t count;
    const tr_pair *places = places_of(m, state, &count);
    for (size_t i = 0; i < count; i++)
        tr_pairs_add(to, places[i].first, places[i].second);
    return count;
}

static void forget_with(tr_matcher *m, tr_state *other, tr_work *work) {
    tr_pairs places = {.work = work}, marked = {.work = work};
    size_t own = copy_places(m, m->state, &places);
    size_t others = other ? copy_places(m, *other, &places) : 0;
    tr_table old = {.work = work, .value_count = 1, .size = m->stacks.size};
    old.words = tr_work_grow(work, NULL, &old.capacity, old.size, sizeof(uint32_t));
    if (work->failed)
        return;
    memcpy(old.words, m->stacks.words, old.size * sizeof(uint32_t));
    for (size_t i = 0; i < places.count; i++)
        mark_stack(&old, &marked, places.items[i].second);
    while (!work->failed && marked.count) {
        size_t count;
        const tr_frame *frames = frames_of(&old, marked.items[--marked.count].first, &count);
        for (size_t i = 0; i < count; i++)
            mark_stack(&old, &marked, frames[i].stack);
    }
    if (work->failed)
        return;

    /* Neither a cancel nor the end of the allowance may stop it half way. */
    tr_work job = m->work;
    m->work.cancelled = NULL;
    m->work.most_steps = UINT64_MAX;
    keep_stacks(m, &old, &places);
    tr_table_clear(&m->states);
    m->state = tr_table_add(&m->states, places.items, own * sizeof(tr_pair));
    if (other)
        *other = tr_table_add(&m->states, places.items + own, others * sizeof(tr_pair));
    m->work = job;
    m->generation++;
    m->most_words = m->cache_words + 2 * (m->states.size + m->stacks.size);
}

void tr_matcher_forget(tr_matcher *m, tr_state *other) {
    tr_arena scratch = tr_arena_make(m->work.arena->account, m->work.arena->purpose);
    tr_work work = {.arena = &scratch, .most_steps = UINT64_MAX, .err = m->work.err};
    if (!m->work.failed)
        forget_with(m, other, &work);
    tr_arena_release(&scratch);
    m->work.failed = m->work.failed || work.failed;
}

/* ---- Opening ---- */

static size_t find_classes(tr_matcher *m) {
    bool starts_class[257] = {false};
    for (size_t e = 0; e < m->grammar.edge_count; e++) {
        const tr_edge *edge = &m->grammar.edges[e];
        if (edge->kind == TR_EDGE_BYTE)
            starts_class[edge->low] = starts_class[edge->high + 1] = true;
    }
    for (size_t byte = 1; byte < 256; byte++)
        m->classes[byte] = (uint8_t)(m->classes[byte - 1] + starts_class[byte]);
    return (size_t)m->classes[255] + 1;
}

void tr_matcher_begin(tr_matcher *m, tare_error *err) {
    m->work.steps = 0;
    m->work.failed = false;
    m->work.err = err;
}

bool tr_matcher_open(tr_matcher *m, tr_arena *arena, const tr_grammar *grammar, size_t cache_bytes,
                     const atomic_bool *cancelled, tare_error *err) {
    *m = (tr_matcher){.grammar = *grammar};
    m->work = (tr_work){.arena = arena,
                        .cancelled = cancelled,
                        .excess = "the grammar is too ambiguous, or too deeply nested",
                        .most_steps = TR_MAX_MATCH_STEPS,
                        .err = err};
    m->states = (tr_table){.work = &m->work, .value_count = find_classes(m)};
    m->stacks = (tr_table){.work = &m->work, .value_count = 1};
    m->visits.work = m->places.work = &m->work;
    m->most_words = m->cache_words = cache_bytes / sizeof(uint32_t);
    visit(m, TR_START, 0);
    m->state = end_state(m);
    return !m->work.failed;
}
