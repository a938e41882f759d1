//! The part of a header that guards a row, and encodes and scales its columns.

use super::text::{Source, float};
use crate::policy::parts::Policy;
use crate::policy::scaling::Scaling;
use crate::policy::tables::{EncodingTables, ScalingTables};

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

const SCALED_BY_FLOATS: &str =
    "/* Each column has a centre and a scale. Columns that are alike may share a pair. */
static inline float policy_centre(long column) {
    return policy_scaling(POLICY_SCALING_AT(column));
}

static inline float policy_scale(long column) {
    return policy_scaling(POLICY_SCALING_AT(column) + 1);
}
";

pub(super) fn scaling(c: &mut Source<'_>, scaling: &Scaling) {
    match ScalingTables::new(scaling) {
        ScalingTables::Floats(repeats) => {
            c.pair_index("SCALING", repeats);
            let pairs = repeats.held().flat_map(|column| scaling.pair(column));
            c.stored(["float", "float", "scaling"], pairs.map(|value| float(&value)));
            c.line(SCALED_BY_FLOATS);
        }
        ScalingTables::Integers([exponents, quarters]) => {
            c.integers("exponent", &exponents);
            c.integers("quarter_count", &quarters);
            c.line(include_str!("coarse.h"));
        }
    }
    c.line(format!("#define POLICY_CLIPS {}", scaling.clips.len()));
    if !scaling.clips.is_empty() {
        let entries =
            scaling.clips.iter().flat_map(|clip| [clip.column as f32, clip.low, clip.high]);
        c.stored(["float", "float", "clip"], entries.map(|entry| float(&entry)));
    }
    c.line(include_str!("arithmetic.h"));
}

fn encoding(c: &mut Source<'_>, tables: &EncodingTables) {
    tables.integers.iter().for_each(|(name, integers)| c.integers(name, integers));
    c.stored(["float", "float", "constant"], tables.constants.iter().map(float));
    c.line(include_str!("encoding.h"));
}

pub(super) fn for_a_cascade(c: &mut Source<'_>, Policy { preprocessing, .. }: &Policy) {
    if preprocessing.is_plain() {
        c.line(AS_THEY_ARE)
    } else {
        encoding(c, &EncodingTables::new(preprocessing))
    }
}

/// Writes the tables, and returns the lines with which `policy_decide_row` starts.
pub(super) fn for_models(c: &mut Source<'_>, policy: &Policy) -> Vec<&'static str> {
    let tables = EncodingTables::new(&policy.preprocessing);
    let (is_guarded, is_encoded) = (!tables.limits.is_empty(), !policy.preprocessing.is_plain());
    c.line(format!("#define POLICY_READ_COLUMNS {}", policy.inputs().len()));
    if is_guarded {
        let repeats = tables.limit_repeats();
        c.pair_index("LIMIT", repeats);
        c.stored(
            ["float", "float", "limit"],
            repeats.held().flat_map(|at| &tables.limits[at]).map(float),
        );
    }
    if is_encoded {
        encoding(c, &tables);
    }
    let either = is_guarded || is_encoded;
    let lines = [
        (is_encoded, "    float features[POLICY_FEATURES];"),
        (is_guarded, "    long guarded = 0;"),
        (either, "    for (long i = 0; i < POLICY_READ_COLUMNS; i++) {"),
        (is_encoded, "        const long column = policy_read_column(i);"),
        (either && !is_encoded, "        const long column = i;"),
        (
            either,
            "        const float x = row->bytes ? (float)row->bytes[column] : row->floats[column];",
        ),
        (
            is_encoded,
            "        if (!policy_encode(i, x, features + policy_first_feature(i))) return POLICY_DEFER;",
        ),
        (is_encoded && is_guarded, "        if (!(policy_kind(i) & POLICY_GUARDED)) continue;"),
        (is_guarded, "        const long at = POLICY_LIMIT_AT(guarded++);"),
        (
            is_guarded,
            "        if (x < policy_limit(at) || x > policy_limit(at + 1)) return POLICY_DEFER;",
        ),
        (either, "    }"),
        (is_encoded, "    policy_row encoded = {features, 0, 1};\n    row = &encoded;"),
    ];
    lines.into_iter().filter_map(|(wanted, line)| wanted.then_some(line)).collect()
}
