#include "text/tokenizer/merge.h"

#include "base/error.h"
#include "base/unicode.h"

#define FAN 16
#define MAX_LEVELS 9 /* enough for a word of FAN^9 bytes */
#define STEPS_PER_POLL 4096

/* A tournament. The first level has the rank of the pair that starts at each index, and each
 * further level the lowest of every FAN entries below. An ordinary word needs only the first. */
typedef struct tournament {
    uint32_t *levels[MAX_LEVELS];
    size_t height;
} tournament;

static uint32_t lowest_of(const uint32_t *group) {
    uint32_t lowest = TR_NO_RANK;
    for (size_t i = 0; i < FAN; i++)
        lowest = TR_MIN(lowest, group[i]);
    return lowest;
}

static bool start_tournament(tournament *t, tr_merger *m, tare_error *err) {
    size_t starts[MAX_LEVELS], total = 0, groups = m->end;
    t->height = 0;
    do {
        groups = tr_divide_up(groups, FAN);
        starts[t->height++] = total;
        total += groups * FAN;
    } while (groups > 1);
    uint32_t *ranks = tr_grow(m->arena, m->ranks, &m->rank_capacity, total, sizeof *ranks, err);
    if (!ranks)
        return false;
    m->ranks = memset(ranks, 0xff, total * sizeof *ranks); /* TR_NO_RANK */
    for (size_t level = 0; level < t->height; level++)
        t->levels[level] = ranks + starts[level];
    return true;
}

static void set_rank(tournament *t, size_t at, uint32_t rank) {
    for (size_t level = 0; t->levels[level][at] != rank; at /= FAN) {
        t->levels[level][at] = rank;
        if (++level == t->height)
            break;
        rank = lowest_of(t->levels[level - 1] + at / FAN * FAN);
    }
}

/* Gives the lowest rank, and the first index that has it. */
static uint32_t find_winner(const tournament *t, size_t *index) {
    uint32_t rank = lowest_of(t->levels[t->height - 1]);
    size_t at = 0;
    for (size_t level = t->height; level-- > 0;)
        for (at *= FAN; t->levels[level][at] != rank;)
            at++;
    *index = at;
    return rank;
}

static bool keep_going(const tr_merger *m, size_t step, tare_error *err) {
    return step % STEPS_PER_POLL || tr_not_cancelled(m->cancelled, err);
}

static bool start_symbols(tr_merger *m, tr_text word, tare_error *err) {
    const tr_vocabulary *v = m->vocabulary;
    tr_symbol *symbols =
        tr_grow(m->arena, m->symbols, &m->symbol_capacity, word.size, sizeof *symbols, err);
    if (!symbols)
        return false;
    m->symbols = symbols;
    m->end = 0;
    tr_symbol symbol = {.size = 1};
    for (size_t at = 0, step = 1; at < word.size; at += symbol.size) {
        if (!keep_going(m, step++, err))
            return false;
        symbol.previous_size = symbol.size;
        if (v->byte_level) {
            symbol.token = v->byte_tokens[(uint8_t)word.data[at]];
            if (symbol.token == TARE_NO_TOKEN)
                continue;
        } else {
            uint32_t character;
            symbol.size = (uint16_t)tr_utf8_decode(word.data + at, word.size - at, &character);
            symbol.token = tr_vocabulary_find_plain(v, (tr_text){word.data + at, symbol.size});
        }
        symbols[m->end] = symbol;
        m->end += symbol.size;
    }
    return true;
}

/* SentencePiece lists no merges: any pair that spells a token joins, by that token's score. */
static tare_token spelled_by_pair(const tr_merger *m, tr_text word, size_t at) {
    size_t size = m->symbols[at].size;
    size += m->symbols[at + size].size;
    return tr_vocabulary_find_plain(m->vocabulary, (tr_text){word.data + at, size});
}

static uint32_t rank_of_pair(const tr_merger *m, tr_text word, size_t at) {
    const tr_vocabulary *v = m->vocabulary;
    size_t next = at + m->symbols[at].size;
    if (next == m->end)
        return TR_NO_RANK;
    if (!v->score_ranks)
        return tr_vocabulary_merge_rank(v, m->symbols[at].token, m->symbols[next].token);
    tare_token joined = spelled_by_pair(m, word, at);
    return joined == TARE_NO_TOKEN ? TR_NO_RANK : v->score_ranks[joined];
}

static void join_pair(tr_merger *m, tournament *t, tr_text word, size_t at, uint32_t rank) {
    const tr_vocabulary *v = m->vocabulary;
    tr_symbol *symbol = &m->symbols[at];
    size_t right = at + symbol->size;
    symbol->token = v->score_ranks ? spelled_by_pair(m, word, at) : v->merges[rank].token;
    symbol->size = (uint16_t)(symbol->size + m->symbols[right].size);
    if (at + symbol->size < m->end)
        m->symbols[at + symbol->size].previous_size = symbol->size;

    set_rank(t, right, TR_NO_RANK);
    set_rank(t, at, rank_of_pair(m, word, at));
    if (at) {
        size_t left = at - symbol->previous_size;
        set_rank(t, left, rank_of_pair(m, word, left));
    }
}

bool tr_merge(tr_merger *m, tr_text word, tare_error *err) {
    if (!start_symbols(m, word, err))
        return false;
    if (m->end < 2)
        return true;
    tournament t;
    if (!start_tournament(&t, m, err))
        return false;
    size_t step = 1;
    for (size_t at = 0; at < m->end; at += m->symbols[at].size) {
        if (!keep_going(m, step++, err))
            return false;
        set_rank(&t, at, rank_of_pair(m, word, at));
    }
    while (keep_going(m, step++, err)) {
        size_t at;
        uint32_t rank = find_winner(&t, &at);
        if (rank == TR_NO_RANK)
            return true;
        join_pair(m, &t, word, at, rank);
    }
    return false;
}
