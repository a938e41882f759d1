//! `engine predict`

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde_json::json;

use super::common::{Common, printed};
use super::table_flags::TableFlags;
use crate::api::{Decision, Dialect, Error, Policy, Result, Score};
use crate::progress::note;
use crate::report::csv::inert;
use crate::report::{FORMAT, VERSION, headed};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors
    policy: PathBuf,
    /// Has the policy's columns, in any order and among any others; - is standard input
    #[arg(default_value = "-")]
    table: PathBuf,
    /// Put no ' before a class name that a spreadsheet would run as a formula
    #[arg(long)]
    verbatim: bool,
    /// Add the local model's best class, and its margin over the threshold
    #[arg(long)]
    scores: bool,
    /// Add a column `audit`, which is 1 on this random share of all rows: send those to the big model too
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    audit_share: Option<f64>,
    /// Draws those rows [default: other ones in each run]
    #[arg(long, value_name = "N", requires = "audit_share")]
    seed: Option<u64>,
    #[command(flatten)]
    flags: TableFlags,
}

fn parse_share(text: &str) -> std::result::Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("a share is from 0 to 1, such as 0.02")
}

/// A line of CSV, or an element of a JSON array. Absent fields are those that were not asked for.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    defer: Option<u8>,
    answer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stage: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Number<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    best: Option<Option<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    margin: Option<Option<Number<f32>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit: Option<u8>,
}

/// CSV has a number as Rust prints it, with no exponent and no `.0`.
#[derive(Serialize)]
#[serde(untagged)]
enum Number<T> {
    Json(T),
    Csv(String),
}

fn number<T: ToString>(value: T, json: bool) -> Number<T> {
    if json { Number::Json(value) } else { Number::Csv(value.to_string()) }
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    let (json, cascade) = (common.json, policy.is_cascade());
    let written =
        |name: &'_ String| if json || args.verbatim { name.clone() } else { inert(name).into() };
    let classes = Vec::from_iter(policy.classes().iter().map(written));
    // With one fixed seed, a program that is called for each row would pick all or none.
    let mut random = args.seed.map_or_else(rand::make_rng, ChaCha8Rng::seed_from_u64);
    // A row that was dropped or blank has no decision, and is deferred.
    let mut line = |decision: Option<Decision>, score: Option<Score>| {
        let answer = decision.and_then(|decision| decision.answer).map(|class| &classes[class][..]);
        let (stage, cost) = decision.and_then(|made| made.stage.zip(made.cost)).unwrap_or((0, 0.0));
        Line {
            defer: (!cascade).then_some(answer.is_none().into()),
            answer,
            stage: cascade.then_some(stage),
            cost: cascade.then(|| number(cost, json)),
            best: args.scores.then(|| score.map(|score| &classes[score.class][..])),
            margin: args.scores.then(|| score.map(|score| number(score.margin, json))),
            audit: args.audit_share.map(|share| random.random_bool(share).into()),
        }
    };
    // Whoever feeds a pipe may be waiting for each answer.
    let live = args.table == Path::new("-") || !args.table.is_file();
    let (mut table, mut array) =
        (csv::Writer::from_writer(io::stdout()), BufWriter::new(io::stdout()));
    let mut has_started = false;
    let mut print = |line: Line<'_>| -> io::Result<()> {
        if !json {
            table.serialize(line).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })?;
        } else {
            match std::mem::replace(&mut has_started, true) {
                false => writeln!(
                    array,
                    r#"{{"format":{FORMAT},"version":"{VERSION}","device":"cpu","decisions":["#
                )?,
                true => array.write_all(b",\n")?,
            }
            serde_json::to_writer(&mut array, &line)?;
        }
        if live { table.flush().and(array.flush()) } else { Ok(()) }
    };
    let mut unwritten = None;
    let notes = policy.decide_file(
        &args.table,
        &Dialect { one_thread: common.threads() == 1, ..args.flags.dialect() },
        args.scores,
        |decision, score| {
            print(line(decision, score))
                .map_err(|error| Error::Failed(unwritten.insert(error).to_string()))
        },
    );
    if let Some(error) = unwritten {
        return printed(Err(error));
    }
    let error = json!(notes.as_ref().err().map(Error::to_string));
    let ended = if has_started { writeln!(array, "\n],\"error\":{error}}}") } else { Ok(()) };
    let finished = ended.and(table.flush()).and(array.flush());
    notes?.iter().for_each(|text| note(headed(text)));
    printed(finished)
}
