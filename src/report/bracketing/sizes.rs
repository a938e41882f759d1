//! The parts of a document that tell of the local models' sizes, and of a search among them.

use itertools::Itertools;

use super::results::{Bracketing, PolicyRow, Size, Tradeoff};
use crate::report::document::{Block, cells, or_blank};
use crate::report::plot::{Mark, Plot, Series};

const RAM: &str = "RAM bytes";

impl Bracketing {
    /// What each chosen policy costs the device.
    pub(super) fn sizes(&self) -> Option<[Block; 3]> {
        let line = |row: &PolicyRow| {
            let knobs = match row.models.len() {
                ..=2 => row.models.iter().map(|model| &model.knob).join("; "),
                count => format!("{count} models"),
            };
            let Size { parameters, multiply_adds, bytes, ram_bytes } = row.size?;
            let [bytes, ram] = [bytes, ram_bytes].map(or_blank);
            Some(cells![row.target, row.method, parameters, multiply_adds, bytes, ram, knobs])
        };
        // A mean over parts names no models.
        let last = if self.any(|row| !row.models.is_empty()) { "models" } else { "" };
        let has_bytes = self.any(|row| row.size.is_some_and(|size| size.bytes.is_some()));
        let bytes = if has_bytes { "bytes" } else { "" };
        let has_ram = self.any(|row| row.size.is_some_and(|size| size.ram_bytes.is_some()));
        let ram = if has_ram { RAM } else { "" };
        let header = cells!["target", "method", "parameters", "multiply-adds", bytes, ram, last];
        let mut text = String::from("What the device holds, and computes for each input.");
        if self.cloud.parameters > 0 {
            text += &format!(" The cloud model has {} parameters.", self.cloud.parameters);
        }
        let table = Block::table(header, self.results.iter().filter_map(line), 2);
        self.any(|row| row.size.is_some())
            .then(|| [Block::heading("Local models"), Block::line(text), table])
    }

    /// The usage of each of the paper's methods, under that of the search.
    pub(super) fn paper_table(&self) -> Option<[Block; 2]> {
        let paper = &self.search.as_ref().filter(|search| !search.paper.is_empty())?.paper;
        let targets = paper.iter().map(|row| row.target).unique_by(|t| t.to_bits()).collect_vec();
        let ours = self.results.iter().map(|row| (&row.method, row.target, row.usage));
        let all = ours.chain(paper.iter().map(|row| (&row.method, row.target, row.usage)));
        let all = all.collect_vec();
        let rows = all.iter().map(|row| row.0).unique().map(|method| {
            let cell = |&target: &f64| {
                let row = all.iter().find(|row| (row.0, row.1) == (method, target));
                row.map_or(String::new(), |row| format!("{:.3}", row.2))
            };
            std::iter::once(method.clone()).chain(targets.iter().map(cell)).collect()
        });
        let header = cells![""].into_iter().chain(targets.iter().map(f64::to_string)).collect();
        let title = "Usage at each target, with the paper's table below ours. Above, \"paper\" is its bracketing.";
        Some([Block::line(title), Block::table(header, rows, 1)])
    }

    pub(super) fn front_table(&self) -> Option<[Block; 2]> {
        let target = self.search.as_ref().filter(|_| !self.front.is_empty())?.front_target;
        let row = |&Tradeoff { parameters, bytes, ram_bytes, multiply_adds, usage }: &Tradeoff| {
            cells![parameters, bytes, or_blank(ram_bytes), multiply_adds, format!("{usage:.3}")]
        };
        let ram = if self.front.iter().any(|net| net.ram_bytes.is_some()) { RAM } else { "" };
        let header = cells!["parameters", "bytes", ram, "multiply-adds", "usage"];
        let title =
            format!("The best net of each size, and its usage at {target} on validation rows:");
        Some([Block::line(title), Block::table(header, self.front.iter().map(row), 0)])
    }

    pub(super) fn front_plot(&self) -> Option<Plot> {
        let mark = |&Tradeoff { parameters, bytes, usage, .. }: &Tradeoff| {
            let label = format!("{parameters} parameters in {bytes} bytes: usage {usage:.3}");
            Mark::new(bytes as f64 / 1000.0, usage, label)
        };
        let ours = match &self.search {
            Some(search) => format!("best net at {}", search.front_target),
            None => "best method".into(),
        };
        let series = [Series::line(ours, self.front.iter().map(mark))];
        let plot = Plot::new("kilobytes of flash", "usage on validation rows", series);
        (!self.front.is_empty()).then_some(plot)
    }

    /// What the search did and what it chose, or else the size of a fit's policy.
    pub(super) fn size_remarks(&self) -> Vec<String> {
        let Some(search) = &self.search else {
            let size = self.fit.as_ref().and(self.results.first()).and_then(|row| row.size);
            return Vec::from_iter(size.map(|size| format!("The policy has {size}.")));
        };
        let nets = search.nets.iter().join(", ");
        let mut lines = vec![format!("The search trained {nets} nets in its rounds.")];
        let chosen = |rows: &[PolicyRow]| {
            let (size, model) = rows.iter().find_map(|row| row.size.zip(row.models.first()))?;
            Some(format!("{}; {size}", model.knob))
        };
        if self.parts.is_empty() {
            lines.extend(chosen(&self.results).map(|net| format!("It chose {net}.")));
        }
        for part in &self.parts {
            let name = part.name();
            lines.extend(chosen(&part.results).map(|net| format!("For {name} it chose {net}.")));
        }
        let again = |rows| format!("The net then trained on, with {rows} rows.");
        lines.extend(self.settings.refit_rows.map(again));
        let beyond = Some(&search.beyond_the_paper).filter(|used| !used.is_empty());
        lines.extend(beyond.map(|used| format!("Unlike the paper, it used {}.", used.join("; "))));
        lines
    }
}
