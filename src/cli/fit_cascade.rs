//! `engine fit-cascade`

use super::fit::{Shared, load, names};
use super::table_flags::TableFlags;
use super::{Common, command_line, up_to};
use crate::cascade::Method;
use crate::data::table::Wanted;
use crate::error::{Error, Result};
use crate::experiments::fit::cascade::{self, Options};
use crate::experiments::fit::{Outcome, Source};
use crate::experiments::merge::distinct;
use crate::runtime::Precision;

const MOST_SENSORS: usize = 32;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    shared: Shared,
    /// A sensor's columns and its cost, as in a,b:1. Give two or more, in the order of reading
    #[arg(long, value_name = "A,B:COST", required = true, value_parser = parse_sensor)]
    sensor: Vec<(String, f64)>,
    /// The mean cost to stay within, from 0 for the first sensor alone to 1 for all of them
    #[arg(long, value_name = "SHARE", value_parser = parse_budget)]
    budget: f64,
    /// The methods to pick from [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    methods: Vec<Method>,
    /// The most rows to train on [default: 50,000]
    #[arg(long, value_name = "N", value_parser = up_to(100_000_000))]
    train_rows: Option<usize>,
    #[command(flatten)]
    flags: TableFlags,
}

fn parse_sensor(text: &str) -> std::result::Result<(String, f64), &'static str> {
    let (columns, cost) = text
        .rsplit_once(':')
        .filter(|(columns, _)| !names(columns).is_empty())
        .ok_or("write it like a,b:1, with the cost last")?;
    let cost =
        cost.trim().parse().ok().filter(|cost| *cost == 0.0 || (1e-30..=1e30).contains(cost));
    Ok((columns.into(), cost.ok_or("a cost is a number from 0 up, such as 17 or 0.5")?))
}

fn parse_budget(text: &str) -> std::result::Result<f64, &'static str> {
    let budget = text.trim().parse().ok().filter(|budget| (0.0..=1.0).contains(budget));
    budget
        .ok_or("a budget is a share from 0 to 1 of what the sensors after the first cost together")
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    if !(2..=MOST_SENSORS).contains(&args.sensor.len()) {
        return Err(Error::Usage(format!(
            "a cascade takes from 2 to {MOST_SENSORS} sensors. Give --sensor once for each."
        )));
    }
    super::run::refuse("fit-cascade", [("--precision", common.precision != Precision::F32)])?;
    let (shared, lists) =
        (&args.shared, Vec::from_iter(args.sensor.iter().map(|sensor| names(&sensor.0))));
    let wanted = Wanted { label: shared.label.clone(), only: lists.concat(), ..Wanted::default() };
    let (out, (table, reading)) =
        (shared.out_dir("fit-cascade")?, load(&shared.table, &args.flags, &wanted)?);
    // The name of an array stands for all of its columns.
    let mut widths = table.widths.iter();
    let options = Options {
        sensors: args.sensor.clone(),
        widths: lists.iter().map(|names| widths.by_ref().take(names.len()).sum()).collect(),
        budget: args.budget,
        methods: if args.methods.is_empty() {
            Method::ALL.into()
        } else {
            distinct(args.methods.clone())
        },
        grid: shared.grid.unwrap_or(if shared.quick { 4 } else { 16 }),
        train_rows: args.train_rows.unwrap_or(if shared.quick { 1_000 } else { 50_000 }),
        quick: shared.quick,
        seed: shared.seed,
        threads: common.threads(),
    };
    let source = Source { path: &shared.table, wanted: &wanted, table: &table };
    let Outcome { policy, mut report, mut files } =
        common.on_device(false, |context| cascade::run(context, &source, &options))?;
    for stage in ["data", "total"] {
        *report.seconds.entry(stage.into()).or_default() += reading;
    }
    report.command = Some(command_line());
    files.add("report.html", report.html());
    files.add("curves.csv", report.csv());
    files.add("policy.safetensors", policy.to_bytes()?);
    common.deliver(&out, (&report, &report.notes), report.text(), &files.0).map(drop)
}
