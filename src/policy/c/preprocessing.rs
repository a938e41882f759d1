//! The part of a header that guards a row, and encodes its columns.

use super::text::{Source, float};
use crate::policy::decide::Policy;

const AS_THEY_ARE: &str = "/* Each column is one feature. */
static inline long policy_first_feature(long column) {
    return column;
}

static inline int policy_encode(long column, float x, float *y) {
    (void)column;
    *y = x;
    return 1;
}
";

fn encoding(c: &mut Source<'_>, policy: &Policy) {
    c.stored(["float", "float", "encoding"], policy.preprocessing.table().iter().map(float));
    c.line(include_str!("encoding.h"));
}

pub(super) fn for_a_cascade(c: &mut Source<'_>, policy: &Policy) {
    if policy.preprocessing.encoding.is_empty() { c.line(AS_THEY_ARE) } else { encoding(c, policy) }
}

/// Writes the tables, and returns the lines with which `policy_decide_row` starts.
pub(super) fn for_models(c: &mut Source<'_>, policy: &Policy) -> Vec<&'static str> {
    let is_guarded = !policy.preprocessing.guard.is_empty();
    let is_encoded = !policy.preprocessing.encoding.is_empty();
    if is_guarded {
        let repeats = policy.preprocessing.guard_repeats();
        let limits = repeats.held().flat_map(|column| &policy.preprocessing.guard[column]);
        c.pair_index("LIMIT", repeats);
        c.stored(["float", "float", "limit"], limits.map(float));
    }
    if is_encoded {
        encoding(c, policy);
    }
    let either = is_guarded || is_encoded;
    let lines = [
        (is_encoded, "    float features[POLICY_FEATURES];"),
        (either, "    for (long i = 0; i < POLICY_COLUMNS; i++) {"),
        (either, "        const float x = row->bytes ? (float)row->bytes[i] : row->floats[i];"),
        (is_guarded, "        const long at = POLICY_LIMIT_AT(i);"),
        (
            is_guarded,
            "        if (x < policy_limit(at) || x > policy_limit(at + 1)) return POLICY_DEFER;",
        ),
        (
            is_encoded,
            "        if (!policy_encode(i, x, features + policy_first_feature(i))) return POLICY_DEFER;",
        ),
        (either, "    }"),
        (is_encoded, "    policy_row encoded = {features, 0, 1};\n    row = &encoded;"),
    ];
    lines.into_iter().filter_map(|(wanted, line)| wanted.then_some(line)).collect()
}
