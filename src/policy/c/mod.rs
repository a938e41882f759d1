//! A policy as one C99 header. Its fixed parts are the `.h` files beside this one.

mod models;
mod names;
mod preprocessing;
mod text;

use self::models::Program;
pub use self::text::Prefix;
use self::text::{Source, double};
use super::cascade::Cascade;
use super::parts::{Certificate, Policy, Rule};
use crate::nn::Layer;

/// The stack that the header's calls take beside its arrays: more than was measured with `-Os` on an
/// ATmega328P and a Cortex-M3.
const CALL_FRAMES: usize = 256;
/// The same with a convolution, whose loops spill more registers.
const CONV_CALL_FRAMES: usize = 384;

/// How to write a C header. Start from the default, and set what differs.
#[derive(Default)]
#[non_exhaustive]
pub struct HeaderOptions {
    /// What every name starts with. The default is `policy`.
    pub prefix: Prefix,
    /// Whether to leave out the names of the columns, the classes and the sensors.
    pub without_names: bool,
}

/// A C header, and what it needs beyond the policy's [`Footprint`](super::Footprint).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CHeader {
    /// The source.
    pub text: String,
    /// What the names would take, if a program used them all.
    pub name_bytes: usize,
    /// About how much stack a decision takes.
    pub stack_bytes: usize,
}

impl Policy {
    /// A C99 header with no dependency, whose `int policy_decide(const float *x)` decides as
    /// [`Self::decide`] does: it gives the class's index, or -1 to defer.
    pub fn to_c(&self) -> String {
        self.to_c_with(&HeaderOptions::default()).text
    }

    /// The same with options.
    pub fn to_c_with(&self, options: &HeaderOptions) -> CHeader {
        let c = &mut Source::new(&options.prefix);
        preamble(c, self);
        names::write_values(c, self);
        let name_bytes = if options.without_names { 0 } else { names::write(c, self) };
        let before = std::mem::take(&mut c.sizes);
        match &self.rule {
            Rule::Models(models) if models.is_empty() => {
                c.line("/* This policy always defers. */");
                for (name, kind) in [("", "float"), ("_bytes", "unsigned char")] {
                    c.line(format!("static inline int policy_decide{name}(const {kind} *x) {{"));
                    c.line("    (void)x;\n    return POLICY_DEFER;\n}\n");
                }
            }
            Rule::Models(models) => {
                let program = Program::new(models);
                preprocessing::scaling(c, &self.scaling);
                let finite = |byte: f32| {
                    let row = vec![byte; self.features()];
                    (0..row.len()).all(|column| self.scaling.one(&row, column).is_finite())
                };
                let opening = preprocessing::for_models(c, self);
                program.write(c, &opening, finite(0.0) && finite(255.0));
            }
            Rule::Cascade(stages) => {
                preprocessing::scaling(c, &self.scaling);
                preprocessing::for_a_cascade(c, self);
                cascade(c, self, stages);
            }
        }
        size_checks(c, c.sizes, before);
        c.line("#endif");
        let mut layers = self.rule.models().iter().flat_map(|scored| &scored.model.layers);
        let has_conv = layers.any(|layer| matches!(layer, Layer::Conv { .. }));
        let frames = if has_conv { CONV_CALL_FRAMES } else { CALL_FRAMES };
        let stack_bytes = self.footprint().ram_bytes + frames;
        CHeader { text: std::mem::take(&mut c.text), name_bytes, stack_bytes }
    }
}

/// Refuses a processor that cannot hold the tables, or cannot read them all. Each pair has the bytes
/// of the largest table, and of all.
fn size_checks(c: &mut Source<'_>, tables: [usize; 2], names: [usize; 2]) {
    const LARGEST_OBJECT: usize = 32_767;
    const NEAR_FLASH: usize = 65_535;
    if tables[0] > LARGEST_OBJECT || tables[1] > NEAR_FLASH {
        c.line("#if defined(__AVR__) || (defined(__SIZEOF_POINTER__) && __SIZEOF_POINTER__ < 4)");
        c.line(format!(
            "#error \"This policy has {} bytes of tables, the largest of {}. A processor with 16-bit \
             pointers takes {NEAR_FLASH}, and {LARGEST_OBJECT} in one. Fit it with --max-bytes 32000.\"\n#endif",
            tables[1], tables[0]
        ));
    } else if names[0] > LARGEST_OBJECT || names[1] + tables[1] > NEAR_FLASH {
        c.line("#if defined(POLICY_NAMES_IN_FLASH) && !defined(POLICY_NO_NAMES)");
        c.line("#error \"This policy has too many bytes of names for 16-bit pointers. Define POLICY_NO_NAMES.\"\n#endif");
    }
}

/// Names go only into string literals, and never into a comment, which they could end.
fn preamble(c: &mut Source<'_>, policy: &Policy) {
    c.line(format!("/* Written by bracket-engine {}.\n *", env!("CARGO_PKG_VERSION")));
    c.line(" *     int policy_decide(const float *x);\n *");
    c.line(" * takes POLICY_COLUMNS raw values, in the order of policy_column_names, and gives");
    c.line(" * an index into policy_class_names, or -1 to defer. It keeps no state.");
    if policy.is_cascade() {
        c.line(" * To read a sensor only when it is wanted, see policy_start and policy_step.");
    } else {
        c.line(" * policy_decide_bytes does the same for a row of unsigned char.");
    }
    if !policy.preprocessing.encoding.is_empty() {
        c.line(" * Give NaN for a missing value, and for a category what policy_code makes of it.");
    }
    if let Some(certificate) = policy.certificate() {
        let Certificate { target, delta, rows, disagreements, .. } = certificate;
        c.line(format!(
            " *\n * With probability 1 - {delta:?} its agreement is at least {target:?}."
        ));
        c.line(format!(" * It disagreed on {disagreements} of {rows} calibration rows."));
    }
    c.line(" */\n#ifndef POLICY_HEADER_INCLUDED\n#define POLICY_HEADER_INCLUDED\n");
    c.line(format!("#define POLICY_COLUMNS {}", policy.columns.len()));
    c.line(format!("#define POLICY_FEATURES {}", policy.features()));
    c.line(format!("#define POLICY_CLASSES {}", policy.classes.len()));
    c.line("#define POLICY_DEFER (-1)\n");
    if let Rule::Cascade(Cascade { stages }) = &policy.rule {
        c.line(format!("#define POLICY_SENSORS {}\n", stages.len()));
    }
    c.line(include_str!("storage.h"));
}

fn cascade(c: &mut Source<'_>, policy: &Policy, Cascade { stages }: &Cascade) {
    let sensors = Vec::from_iter(stages.iter().map(|stage| policy.columns_of(stage)));
    let readings: usize = stages.iter().map(|stage| stage.columns.len()).sum();
    c.line(format!("#define POLICY_READINGS {readings} /* The values of all sensors together. */"));
    c.line("#define POLICY_MORE (-2)\n");
    c.table("double policy_sensor_costs", stages.iter().map(|stage| double(&stage.cost)));
    c.table("long policy_sensor_widths", sensors.iter().map(|columns| columns.len()));
    for (k, columns) in sensors.iter().enumerate() {
        c.table(&format!("long policy_sensor_columns_{k}"), columns);
    }
    c.index("long", "policy_sensor_columns", stages.len());
    c.line(
        "\n/* For each stage: each class's weights and bias; then any gate's, and its weight on",
    );
    c.line(" * confidence. */");
    c.stored(["double"; 3], stages.iter().flat_map(|stage| stage.numbers()).map(double));
    let counts = stages.iter().map(|stage| stage.numbers().count());
    let starts = counts.scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
    c.table("long policy_stage_starts", starts);
    c.table("int policy_stage_logits", stages.iter().map(|stage| stage.classifier.len()));
    c.line(concat!("\n", include_str!("cascade.h")));
}
