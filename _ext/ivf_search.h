/* One query's way through an inverted-file index. `xmodal._search.ivf` describes the model.
 *
 * The `limit` is the k-th best exact score so far. A list is scanned if its expected score, plus
 * `list_z` standard deviations, reaches the limit. An item is scored exactly if its estimate, plus
 * `item_z` standard errors, does. All of these are in the query's own units, in which it is 1 long.
 */
#include "pq_scan.h"
#include "rescoring.h"

/* The values in a subspace, at most, and its codewords. */
#define SUB_WIDTH 4
#define CODEWORDS 16
/* The lists that are scanned first, to get a limit, and the buckets in which the rest are sorted. */
#define FIRST_LISTS 16
#define BUCKETS 256
/* The most blocks in one call of `scan_blocks`, and the rows that are fetched ahead of scoring. */
#define RUN 32
#define ROWS_AHEAD 3
/* The relative error of the rounded products, which is all that is left in very tight clusters. */
#define ROUNDING 3e-5f

/* The rows of `Model.list_terms`, of `Model.weights` and of `Segment.moments`. */
enum { CENTROID_SCALE, CENTROID_LENGTH, CENTROID_BIAS, CENTROID_PENALTY };
enum { PROJECTION_SCALE, RESIDUAL_WEIGHT, ERROR_WEIGHT };
enum { ACROSS, ALONG_ALONG, ALONG_BIAS, BIAS_BIAS };

typedef struct {
    const uint8_t *blocks;
    const uint32_t *rows;
    /* The first block of each list, and the end of the last. */
    const int64_t *starts;
    const float *moments;
} Segment;

typedef struct {
    /* `padded` is the rows' width, rounded up. It, n_dims and n_lists are multiples of 16. */
    ptrdiff_t padded, n_dims, n_lists, n_bytes, n_segments;
    /* Rows from this one on are in no list, and are always scored. */
    int64_t n_filed;
    const double *origin, *direction;
    double unit, dropped_residual, dropped_error;
    const int16_t *projection;
    const int8_t *centroids;
    const float *list_terms, *weights, *codebooks;
    const int32_t *subspaces;
    const Segment *segments;
} Model;

typedef struct {
    const Model *model;
    Best best;
    float list_z, item_z;
    /* If above 0, the lists of so many nearest centroids are scanned, whatever the limit. */
    int64_t n_nearest;

    /* An exact score is offset + factor × a score in the query's units. */
    double offset, factor;
    float along, square, residual, error, rest_square, base, step, limit;
    int64_t n_scanned, n_scored, next_rescoring;
    ptrdiff_t n_candidates, capacity;

    /* Working memory, by size: padded; n_dims; all table entries; n_lists; all segments' lists. */
    double *rest;
    int16_t *rounded;
    float *projected, *entries;
    uint8_t *tables;
    float *centroid, *spread, *priority;
    int32_t *chosen, *order;
    Candidate *candidates;
} Search;

INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float smaller(float a, float b) { return a < b ? a : b; }
INLINE int16_t nearest_int16(float value) { return (int16_t)((int32_t)(value + 32768.5f) - 32768); }

static float weighted_square(const float *values, const float *weights, ptrdiff_t n) {
    float sums[WAYS] = {0}, total = 0;
    for (ptrdiff_t i = 0; i < n; i += WAYS) {
        for (int j = 0; j < WAYS; j++)
            sums[j] += values[i + j] * values[i + j] * (weights ? weights[i + j] : 1);
    }
    for (int j = 0; j < WAYS; j++) total += sums[j];
    return total;
}

/* Split the query into its part along the direction and the rest, and project that. Returns 0 if
 * nothing is left, so that all items tie or their scores underflow. */
static int project(Search *s) {
    const Model *m = s->model;
    const ptrdiff_t width = s->best.stored.width;
    const int metric = s->best.stored.metric;
    const double *query = s->best.query;
    double *rest = s->rest, along = m->unit;
    if (metric == COSINE || metric == DOT) {
        along = product_64(query, m->direction, width);
        s->offset = product_64(query, m->origin, width);
        for (ptrdiff_t i = 0; i < width; i++) rest[i] = query[i] - along * m->direction[i];
    } else {
        s->offset = -squared_gap_64(query, m->origin, width) / 2;
        for (ptrdiff_t i = 0; i < width; i++)
            rest[i] = query[i] - m->origin[i] - along * m->direction[i];
    }
    const double rest_square = square_64(rest, rest, width);
    const double square = rest_square + along * along, length = sqrt(square);
    if (!(square > 1e-300)) return 0;
    s->factor = length * m->unit, s->along = (float)(along / length);
    if (metric == COSINE) s->offset /= length, s->factor /= length;
    s->rest_square = (float)(rest_square / square);

    const double up = rest_square > 0 ? 32766 / sqrt(rest_square) : 0;
    const float down = (float)(sqrt(rest_square) / length / 32766);
    for (ptrdiff_t i = 0; i < width; i++) s->rounded[i] = nearest_int16((float)(rest[i] * up));
    for (ptrdiff_t i = width; i < m->padded; i++) s->rounded[i] = 0;
    int16_products(m->projection, m->n_dims, m->padded, s->rounded, s->projected);
    const float *scales = m->weights + PROJECTION_SCALE * m->n_dims;
    for (ptrdiff_t j = 0; j < m->n_dims; j++) s->projected[j] *= scales[j] * down;
    s->square = weighted_square(s->projected, NULL, m->n_dims);
    s->residual = weighted_square(s->projected, m->weights + RESIDUAL_WEIGHT * m->n_dims, m->n_dims);
    s->error = weighted_square(s->projected, m->weights + ERROR_WEIGHT * m->n_dims, m->n_dims);
    return 1;
}

/* The query's products with all codewords, as bytes above each subspace's least. */
static void make_tables(Search *s) {
    const Model *m = s->model;
    const ptrdiff_t n_bytes = m->n_bytes;
    float *entries = s->entries, *ranges = entries + 2 * n_bytes * CODEWORDS, widest = 0;
    s->base = 0;
    for (ptrdiff_t sub = 0; sub < 2 * n_bytes; sub++) {
        const float *book = m->codebooks + sub * SUB_WIDTH * CODEWORDS;
        const int32_t *dims = m->subspaces + sub * SUB_WIDTH;
        const float a = s->projected[dims[0]], b = s->projected[dims[1]];
        const float c = s->projected[dims[2]], d = s->projected[dims[3]];
        float values[CODEWORDS], lows[4], highs[4];
        for (int j = 0; j < CODEWORDS; j++)
            values[j] = a * book[j] + b * book[16 + j] + c * book[32 + j] + d * book[48 + j];
        for (int j = 0; j < 4; j++) {
            const float *v = values + j;
            lows[j] = smaller(smaller(v[0], v[4]), smaller(v[8], v[12]));
            highs[j] = larger(larger(v[0], v[4]), larger(v[8], v[12]));
        }
        const float low = smaller(smaller(lows[0], lows[1]), smaller(lows[2], lows[3]));
        ranges[sub] = larger(larger(highs[0], highs[1]), larger(highs[2], highs[3])) - low;
        for (int j = 0; j < CODEWORDS; j++) entries[sub * CODEWORDS + j] = values[j] - low;
        s->base += low;
    }
    for (ptrdiff_t group = 0; group < n_bytes; group += 8) {
        for (const float *r = ranges + group; r < ranges + group + 4; r++)
            widest = larger(widest, r[0] + r[4] + r[n_bytes] + r[n_bytes + 4]);
    }
    s->step = larger(widest / 253, 1e-30f); /* which leaves room for four roundings */
    const float inverse = 1 / s->step;
    uint8_t *tables = s->tables;
    for (ptrdiff_t i = 0; i < 2 * n_bytes * CODEWORDS; i++)
        tables[i] = (uint8_t)(int32_t)(entries[i] * inverse + 0.5f);
}

/* The share of the projected query's square that is not along a centroid. */
INLINE float share_across(float along_centroid, float inverse_square) {
    return larger(1 - along_centroid * along_centroid * inverse_square, 1e-6f);
}

/* The expected score in each list of a segment, and the standard deviation of its items' scores. */
static void judge_lists(const Search *s, const Segment *segment, float *means, float *spreads) {
    const ptrdiff_t n = s->model->n_lists;
    const float *lengths = s->model->list_terms + CENTROID_LENGTH * n;
    const float *biases = s->model->list_terms + CENTROID_BIAS * n;
    const float *moments = segment->moments, *centroid = s->centroid;
    const float t = s->along, residual = s->residual;
    const float dropped = (float)s->model->dropped_residual * s->rest_square;
    const float inverse_square = 1 / larger(s->square, 1e-30f), length = sqrtf(s->square);
    for (ptrdiff_t l = 0; l < n; l++) means[l] = centroid[l] * lengths[l] + t * biases[l];
    for (ptrdiff_t l = 0; l < n; l++) {
        const float u = centroid[l], across = residual * share_across(u, inverse_square) + dropped;
        const float known = u * (u * moments[ALONG_ALONG * n + l]
            + 2 * t * moments[ALONG_BIAS * n + l]) + t * t * moments[BIAS_BIAS * n + l];
        spreads[l] = sqrtf(moments[ACROSS * n + l] * across + larger(known, 0))
            + ROUNDING * (length * lengths[l] + fabsf(t * biases[l])) + 1e-20f;
    }
}

/* All that depends on the query alone. `centroid` gets its products with the unit centroids. */
static int prepare(Search *s) {
    const Model *m = s->model;
    if (!project(s)) return 0;
    const float length = larger(sqrtf(s->square), 1e-30f), up = 32766 / length, down = 1 / up;
    for (ptrdiff_t j = 0; j < m->n_dims; j++) s->rounded[j] = nearest_int16(s->projected[j] * up);
    int8_products(m->centroids, m->n_lists, m->n_dims, s->rounded, s->centroid);
    const float *scales = m->list_terms + CENTROID_SCALE * m->n_lists;
    for (ptrdiff_t l = 0; l < m->n_lists; l++) s->centroid[l] *= scales[l] * down;
    make_tables(s);
    for (ptrdiff_t i = 0; i < m->n_segments; i++)
        judge_lists(s, m->segments + i, s->priority + i * m->n_lists, s->spread + i * m->n_lists);
    return 1;
}

/* Lists are numbered through all segments. Their bounds lie z standard errors above estimates. */
static Terms terms_of(const Search *s, uint32_t list, float z) {
    const Model *m = s->model;
    const uint32_t n = (uint32_t)m->n_lists, l = list % n;
    const float u = s->centroid[l], length = m->list_terms[CENTROID_LENGTH * n + l];
    const float error = s->error * share_across(u, 1 / larger(s->square, 1e-30f));
    const float dropped = (float)m->dropped_error * s->rest_square;
    /* Each table entry is rounded to a step. That adds little beside a code's own error. */
    const float noise = s->step * sqrtf((float)m->n_bytes / 6) / 2;
    /* bfloat16 rounds a stretch by less than 1/256 of it. */
    const float stretch = sqrtf(m->segments[list / n].moments[ALONG_ALONG * n + l]) / 256;
    const float bias = fabsf(s->along * m->list_terms[CENTROID_BIAS * n + l]);
    const float slack = fabsf(u) * stretch + ROUNDING * (sqrtf(s->square) * length + bias) + 1e-20f;
    const Terms terms = {
        u * length, s->along, s->base, s->step,
        z * sqrtf(error + dropped), z * noise, z * slack,
    };
    return terms;
}

/* Follow the heap's worst, less what rounding may have added to it. */
static void update_limit(Search *s) {
    const double cost = s->best.heap->cost;
    const int metric = s->best.stored.metric;
    const double score = metric == EUCLIDEAN ? -cost * cost / 2 : metric == HAMMING ? -cost / 2 : -cost;
    const double doubt = fabs(score) * (s->best.single ? 3e-7 : 1e-14) + fabs(s->offset) * 1e-14;
    const double limit = (score - doubt - s->offset) / s->factor;
    s->limit = limit > -1e37 && limit < 1e37 ? (float)limit : -INFINITY;
}

/* Move the candidates whose estimates are above a pivot to the end, and return how many they are. */
static ptrdiff_t move_last(Candidate *c, ptrdiff_t n, float pivot) {
    ptrdiff_t first = n;
    for (ptrdiff_t i = n - 1; i >= 0; i--) {
        const Candidate one = c[i];
        if (one.estimate > pivot) c[i] = c[--first], c[first] = one;
    }
    return n - first;
}

/* Move about the k best of the last n candidates to the very end (quickselect). Returns how many. */
static ptrdiff_t select_last(Candidate *end, ptrdiff_t n, ptrdiff_t k) {
    ptrdiff_t taken = 0;
    while (taken < k && taken + n > k + k / 4) {
        Candidate *c = end - taken - n;
        const float pivot = larger(c[n / 2].estimate, n > 4 * k ? c[n / 4].estimate : -INFINITY);
        const ptrdiff_t above = move_last(c, n, pivot);
        if (taken + above > k + k / 4) {
            n = above;
            continue;
        }
        taken += above, n -= above;
        if (!above) { /* the pivot was the best, or one of equals */
            const ptrdiff_t equal = move_last(c, n, nextafterf(pivot, -INFINITY));
            if (!equal) break;
            taken += equal, n -= equal;
        }
    }
    return taken < k ? taken + n : taken;
}

/* Score the last candidates, as far as they still may reach the limit, and drop them. */
static void score_last(Search *s, ptrdiff_t count) {
    const Candidate *c = s->candidates + (s->n_candidates -= count);
    for (ptrdiff_t i = -ROWS_AHEAD; i < count; i++) {
        if (i + ROWS_AHEAD < count && c[i + ROWS_AHEAD].bound >= s->limit)
            prefetch_row(&s->best, *c[i + ROWS_AHEAD].row);
        if (i < 0 || c[i].bound < s->limit) continue;
        offer(&s->best, *c[i].row);
        update_limit(s);
        s->n_scored++;
    }
}

/* Raise the limit by scoring the candidates whose estimates beat it, the best k at a time, and
 * prune the rest. Those that only might beat it wait: most will not reach the final limit. */
static void raise_limit(Search *s) {
    Candidate *c = s->candidates;
    for (ptrdiff_t some = s->best.k;; some *= 2) {
        ptrdiff_t kept = 0;
        for (ptrdiff_t i = 0; i < s->n_candidates; i++) {
            const Candidate one = c[i];
            c[kept] = one, kept += (one.bound >= s->limit) & is_allowed(&s->best, *one.row);
        }
        s->n_candidates = kept;
        const ptrdiff_t likely = move_last(c, kept, s->limit);
        const ptrdiff_t chosen = select_last(c + kept, likely, some);
        score_last(s, chosen);
        if (chosen == likely) return;
    }
}

INLINE const uint8_t *first_block(const Model *m, uint32_t list) {
    const Segment *segment = m->segments + list / (uint32_t)m->n_lists;
    return segment->blocks + segment->starts[list % (uint32_t)m->n_lists] * BLOCK * (m->n_bytes + TERM_BYTES);
}

static void scan_list(Search *s, uint32_t list, uint32_t next) {
    const Model *m = s->model;
    const Segment *segment = m->segments + list / (uint32_t)m->n_lists;
    const int64_t *span = segment->starts + list % (uint32_t)m->n_lists;
    const ptrdiff_t size = BLOCK * (m->n_bytes + TERM_BYTES);
    const Terms terms = terms_of(s, list, s->item_z);
    for (int64_t b = span[0]; b < span[1]; b += RUN) {
        const ptrdiff_t n_blocks = span[1] - b < RUN ? (ptrdiff_t)(span[1] - b) : RUN;
        const uint8_t *blocks = segment->blocks + size * b;
        s->n_candidates += scan_blocks(
            blocks, n_blocks, segment->rows + BLOCK * b,
            b + RUN < span[1] ? blocks + size * RUN : first_block(m, next),
            m->n_bytes, s->tables, &terms, s->limit, s->candidates + s->n_candidates
        );
        s->n_scanned += BLOCK * n_blocks;
        if (s->n_scanned < s->next_rescoring && s->n_candidates + BLOCK * RUN <= s->capacity) continue;
        raise_limit(s);
        s->next_rescoring = s->n_scanned + s->n_scanned / 2;
        if (2 * s->n_candidates > s->capacity) score_last(s, s->n_candidates);
    }
}

/* Scan some lists in turn, as far as they still may reach the limit. */
static void scan_lists(Search *s, const int32_t *lists, ptrdiff_t n) {
    for (ptrdiff_t i = 0, n_centroids = 0; i < n; i++) {
        if (s->n_nearest && lists[i] < s->model->n_lists && n_centroids++ >= s->n_nearest) {
            raise_limit(s);
            if (s->best.heap->row >= 0) return;
        }
        if (s->n_nearest || s->priority[lists[i]] >= s->limit)
            scan_list(s, lists[i], lists[i + 1 < n ? i + 1 : i]);
        s->priority[lists[i]] = NAN;
    }
}

/* Put in `order`, roughly by falling priority, the lists that reach a threshold. */
static ptrdiff_t order_lists(Search *s, ptrdiff_t n_lists, float threshold) {
    const float *priority = s->priority;
    int32_t *chosen = s->chosen, starts[BUCKETS + 1] = {0};
    uint8_t *buckets = (uint8_t *)s->spread;
    float low = INFINITY, high = -INFINITY;
    ptrdiff_t n = 0;
    for (ptrdiff_t l = 0; l < n_lists; l++) chosen[n] = (int32_t)l, n += priority[l] >= threshold;
    for (ptrdiff_t i = 0; i < n; i++)
        low = smaller(low, priority[chosen[i]]), high = larger(high, priority[chosen[i]]);
    for (ptrdiff_t i = 0; i < n; i++) { /* the root gives the first lists finer buckets */
        const float share = (high - priority[chosen[i]]) / (high - low);
        buckets[i] = share > 0 ? (uint8_t)(sqrtf(share) * (BUCKETS - 1)) : 0;
        starts[buckets[i] + 1]++;
    }
    for (int b = 0; b < BUCKETS; b++) starts[b + 1] += starts[b];
    for (ptrdiff_t i = 0; i < n; i++) s->order[starts[buckets[i]]++] = chosen[i];
    return n;
}

/* Of every FIRST_LISTS-th list the most promising, best first. That needs no sorting of all. */
static ptrdiff_t first_lists(const Search *s, ptrdiff_t n_lists, int32_t *out) {
    float tops[FIRST_LISTS];
    for (int j = 0; j < FIRST_LISTS; j++) tops[j] = -INFINITY, out[j] = -1;
    for (ptrdiff_t l = 0; l < n_lists; l += FIRST_LISTS) {
        for (int j = 0; j < FIRST_LISTS; j++) {
            const float priority = s->priority[l + j];
            out[j] = priority > tops[j] ? (int32_t)l + j : out[j];
            tops[j] = priority > tops[j] ? priority : tops[j];
        }
    }
    ptrdiff_t n = 0;
    for (int j = 0; j < FIRST_LISTS; j++) {
        const int32_t list = out[j];
        if (list < 0) continue;
        ptrdiff_t at = n++;
        for (; at && s->priority[out[at - 1]] < tops[j]; at--) out[at] = out[at - 1];
        out[at] = list;
    }
    return n;
}

/* Fill the heap, for the query that `begin` was given. */
static void search_lists(Search *s) {
    const Model *m = s->model;
    const ptrdiff_t n = m->n_lists, n_lists = n * m->n_segments;
    s->n_scanned = s->n_scored = s->n_candidates = 0, s->next_rescoring = 32 * s->best.k;
    if (!prepare(s)) {
        offer_span(&s->best, 0, s->best.stored.n_rows);
        return;
    }
    const float *penalties = m->list_terms + CENTROID_PENALTY * n;
    const float weight = !s->n_nearest ? 0 : s->best.stored.metric == COSINE ? 1 : s->along;
    for (ptrdiff_t i = 0; i < m->n_segments; i++) {
        float *priority = s->priority + i * n;
        const float *spread = s->spread + i * n, z = s->list_z;
        /* An empty list has NaN for its moments, and so a priority that reaches no limit. */
        for (ptrdiff_t l = 0; l < n; l++) priority[l] += z * spread[l] - weight * penalties[l];
    }
    offer_span(&s->best, m->n_filed, s->best.stored.n_rows);
    update_limit(s);
    if (!s->n_nearest) {
        int32_t first[FIRST_LISTS];
        scan_lists(s, first, first_lists(s, n_lists, first));
        raise_limit(s);
    }
    scan_lists(s, s->order, order_lists(s, n_lists, s->n_nearest ? -INFINITY : s->limit));
    raise_limit(s);
    score_last(s, s->n_candidates);
}
