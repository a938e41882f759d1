//! `engine fit-cascade`

use super::common::{Common, refuse};
use super::fit::{Shared, names, with_policy};
use super::table_flags::TableFlags;
use crate::api::{CascadeMethod, CascadeOptions, Precision, Result, Select, Sensor};
use crate::parse;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    shared: Shared,
    /// A sensor's columns and its cost, as in a,b:1. Give two or more, in the order of reading
    #[arg(long, value_name = "A,B:COST", required = true, value_parser = parse_sensor)]
    sensor: Vec<Sensor>,
    /// The mean cost to stay within, from 0 for the first sensor alone to 1 for all of them
    #[arg(long, value_name = "SHARE", value_parser = parse_budget)]
    budget: f64,
    /// How the cascade is chosen; certified bounds its error and its mean cost on calibration rows
    #[arg(
        long,
        default_value = "certified",
        hide_possible_values = true,
        value_name = "paper|certified"
    )]
    select: Select,
    /// The chance that the certificate is false [default: 0.05]
    #[arg(long, value_parser = parse::delta)]
    delta: Option<f64>,
    /// The methods to pick from [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    methods: Vec<CascadeMethod>,
    /// The most rows to train on [default: 50,000]
    #[arg(long, value_name = "N", value_parser = parse::up_to(100_000_000))]
    train_rows: Option<usize>,
    #[command(flatten)]
    flags: TableFlags,
}

fn parse_sensor(text: &str) -> std::result::Result<Sensor, &'static str> {
    let (columns, cost) = text.rsplit_once(':').unwrap_or_default();
    let columns = names(&[columns.into()]);
    if columns.is_empty() {
        return Err("write it like a,b:1, with the cost last");
    }
    let cost =
        cost.trim().parse().ok().filter(|cost| *cost == 0.0 || (1e-30..=1e30).contains(cost));
    Ok(Sensor { columns, cost: cost.ok_or("a cost is a number from 0 up, such as 17 or 0.5")? })
}

fn parse_budget(text: &str) -> std::result::Result<f64, &'static str> {
    let budget = text.trim().parse().ok().filter(|budget| (0.0..=1.0).contains(budget));
    budget
        .ok_or("a budget is a share from 0 to 1 of what the sensors after the first cost together")
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    refuse("fit-cascade", "--precision", common.precision != Precision::F32)?;
    let Args { ref shared, budget, select, train_rows, .. } = *args;
    let options = CascadeOptions {
        sensors: args.sensor.clone(),
        budget,
        delta: Some(select.delta(args.delta)?).filter(|_| select == Select::Certified),
        seed: shared.seed,
        reading: shared.reading(&args.flags),
        methods: args.methods.clone(),
        quick: shared.quick,
        grid: shared.grid,
        train_rows,
    };
    let out = shared.out_dir("fit-cascade")?;
    let table = options.read(&shared.table, shared.label.name())?;
    let fitted = common.on_device(false, |engine| engine.fit_cascade_to(&table, &options))?;
    common.deliver(&out, with_policy(fitted.results, &fitted.policy)?)
}
