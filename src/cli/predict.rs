//! `engine predict`

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::common::{Common, printed};
use super::table_flags::TableFlags;
use crate::data::table;
use crate::error::{Error, Result};
use crate::policy::{Decision, Policy};
use crate::progress::note;
use crate::report::csv::{self, inert};
use crate::report::{FORMAT, VERSION};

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
    #[command(flatten)]
    flags: TableFlags,
}

/// Writes a line of CSV, or an element of a JSON array, for each decision.
struct Printer<W> {
    out: W,
    /// The classes as they are written, and then what stands for no answer.
    answers: Vec<String>,
    cascade: bool,
    json: bool,
    rows: usize,
}

impl<W: Write> Printer<W> {
    fn new(out: W, policy: &Policy, json: bool, verbatim: bool) -> Self {
        let written = |name: &String| {
            if json {
                return json!(name).to_string();
            }
            let line =
                csv::verbatim([vec![if verbatim { name.clone() } else { inert(name).into() }]]);
            String::from_utf8_lossy(&line[..line.len() - 1]).into()
        };
        let answers = policy
            .classes()
            .iter()
            .map(written)
            .chain([if json { "null" } else { "" }.into()])
            .collect();
        Self { out, answers, cascade: policy.is_cascade(), json, rows: 0 }
    }

    /// A row that was dropped has no decision, and is deferred.
    fn print(&mut self, decision: Option<Decision>) -> io::Result<()> {
        let Self { out, answers, cascade, json, rows } = self;
        match (*rows, *json) {
            (0, true) => writeln!(
                out,
                "{{\"format\": {FORMAT}, \"version\": \"{VERSION}\", \"device\": \"cpu\", \"decisions\": ["
            )?,
            (0, false) => {
                writeln!(out, "{}", if *cascade { "answer,stage,cost" } else { "defer,answer" })?
            }
            (_, true) => writeln!(out, ",")?,
            (_, false) => {}
        }
        *rows += 1;
        let class = decision.and_then(|decision| decision.answer);
        let answer = &answers[class.unwrap_or(answers.len() - 1)];
        let defer = u8::from(class.is_none());
        let (stage, cost) = decision.and_then(|own| own.stage.zip(own.cost)).unwrap_or((0, 0.0));
        match (*cascade, *json) {
            (true, true) => {
                write!(out, "{{\"answer\": {answer}, \"stage\": {stage}, \"cost\": {cost}}}")
            }
            (true, false) => writeln!(out, "{answer},{stage},{cost}"),
            (false, true) => write!(out, "{{\"defer\": {defer}, \"answer\": {answer}}}"),
            (false, false) => writeln!(out, "{defer},{answer}"),
        }
    }

    fn finish(mut self, error: Option<&Error>) -> io::Result<()> {
        if self.json && self.rows > 0 {
            writeln!(self.out, "\n], \"error\": {}}}", json!(error.map(Error::to_string)))?;
        }
        self.out.flush()
    }
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    let mut printer =
        Printer::new(BufWriter::new(io::stdout().lock()), &policy, common.json, args.verbatim);
    // Whoever feeds a pipe may be waiting for each answer.
    let live = args.table == Path::new("-") || !args.table.is_file();
    let mut decider = policy.decider();
    let mut unwritten = None;
    let notes = table::stream(&args.table, &args.flags.dialect(), policy.columns(), &mut |row| {
        let decision = row.map(|row| decider.decide(row)).transpose()?;
        let written =
            printer.print(decision).and_then(|()| if live { printer.out.flush() } else { Ok(()) });
        written.map_err(|error| Error::Failed(unwritten.insert(error).to_string()))
    });
    if let Some(error) = unwritten {
        return printed(Err(error));
    }
    let finished = printer.finish(notes.as_ref().err());
    notes?.iter().for_each(|text| note(format_args!("Note: {text}")));
    printed(finished)
}
