//! One document model, which renders to the terminal and to a page. The page is self-contained: it
//! has no script, and asks the network for nothing.

use comfy_table::{CellAlignment, presets};
use html_escape::encode_double_quoted_attribute as escape;

use super::plot::Plot;
use crate::note::Note;

const STYLE: &str = "body{font:14px/1.4 system-ui,sans-serif;max-width:80em;margin:2em auto;padding:0 1em}\
    table{border-collapse:collapse;display:block;overflow-x:auto}tr:nth-child(even){background:#f3f3f3}\
    td,th{padding:.15em .7em;text-align:right;white-space:nowrap}.words{text-align:left}\
    figure{display:inline-block;vertical-align:top;width:280px;margin:.5em}pre{white-space:pre-wrap}\
    svg{max-width:100%;height:auto;font-size:13px}";

/// Makes a row of a table from anything that can be displayed.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use cells;

#[derive(Default)]
pub struct Document {
    pub title: String,
    /// The terminal and the page both show these.
    pub body: Vec<Block>,
    /// Only the page shows these, after the body.
    pub details: Vec<Block>,
    /// The outcome in a sentence. A terminal ends with it, and a page starts with it.
    pub summary: Option<String>,
}

#[derive(Clone)]
pub enum Block {
    Heading(String),
    /// Each line is a paragraph of the page.
    Text(Vec<String>),
    Code(String),
    Table(Table),
    Plot(Plot),
    /// Markup of our own, in which all text has been escaped.
    Picture(String),
}

#[derive(Clone)]
pub struct Table {
    /// The first is the header.
    pub rows: Vec<Vec<String>>,
    /// The columns from this one on are aligned to the right.
    pub first_number: usize,
    /// A terminal draws a rule before this column.
    pub rule: Option<usize>,
}

impl Block {
    pub fn heading(text: impl ToString) -> Self {
        Self::Heading(text.to_string())
    }

    pub fn line(text: impl ToString) -> Self {
        Self::Text(vec![text.to_string()])
    }

    pub fn table(
        header: Vec<String>,
        rows: impl IntoIterator<Item = Vec<String>>,
        first_number: usize,
    ) -> Self {
        let rows = std::iter::once(header).chain(rows).collect();
        Self::Table(Table { rows, first_number, rule: None })
    }

    fn text(&self) -> String {
        match self {
            Self::Heading(text) | Self::Code(text) => text.clone(),
            Self::Text(lines) => lines.join("\n"),
            Self::Table(Table { rows, first_number, rule }) => {
                let ruled = rows.iter().cloned().map(|mut cells| {
                    if let Some(rule) = rule.filter(|&rule| rule < cells.len()) {
                        cells.insert(rule, "|".into());
                    }
                    cells
                });
                plain_table(ruled, *first_number)
            }
            Self::Plot(_) | Self::Picture(_) => String::new(),
        }
    }

    fn html(&self) -> String {
        match self {
            Self::Heading(text) => element("h2", text),
            Self::Text(lines) => lines.iter().map(|line| element("p", line)).collect(),
            Self::Code(text) => element("pre", text),
            Self::Table(table) => table.html(),
            Self::Plot(plot) => plot.inline_svg(),
            Self::Picture(markup) => markup.clone(),
        }
    }
}

pub(super) fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>\n", escape(text))
}

impl Table {
    fn html(&self) -> String {
        let width = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let mut html = String::from("<table>\n");
        for (index, cells) in self.rows.iter().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            let cell = |at: usize| {
                let class = if at < self.first_number { " class=\"words\"" } else { "" };
                format!("<{tag}{class}>{}</{tag}>", escape(cells.get(at).map_or("", |cell| cell)))
            };
            html += &format!("<tr>{}</tr>\n", String::from_iter((0..width).map(cell)));
        }
        html + "</table>\n"
    }
}

impl Document {
    pub fn text(&self) -> String {
        let blocks = self.body.iter().map(Block::text).filter(|text| !text.is_empty());
        let all = std::iter::once(self.title.clone()).chain(blocks).chain(self.summary.clone());
        Vec::from_iter(all).join("\n\n") + "\n"
    }

    pub fn html(&self) -> String {
        let [title, heading] = ["title", "h1"].map(|tag| element(tag, &self.title));
        let summary = self.summary.iter().map(|text| format!("<p>{}</p>\n", element("b", text)));
        let blocks = self.body.iter().chain(&self.details).map(Block::html);
        format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">{title}\
             <link rel=\"icon\" href=\"data:,\">\n<style>{STYLE}</style>\n{heading}{}</html>\n",
            String::from_iter(summary.chain(blocks))
        )
    }
}

/// Lays out columns with no rules. Those from `first_number` on are aligned to the right.
pub fn plain_table(rows: impl IntoIterator<Item = Vec<String>>, first_number: usize) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= first_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Writes a number to so many decimal places, and an absent one as nothing.
pub(super) fn fixed(value: impl Into<Option<f64>>, places: usize) -> String {
    or_blank(value.into().map(|value| format!("{value:.places$}")))
}

/// Writes a value, and an absent one as nothing.
pub(super) fn or_blank(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

/// Rounds to five significant figures.
pub fn five_figures(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

/// A user's text, with nothing that a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A note as it is shown.
pub fn headed(note: &Note) -> String {
    format!("{}: {}", if note.is_warning() { "Warning" } else { "Note" }, note.text)
}

/// Writes a time to three figures, in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1e-9, "ns"));
    let value = seconds / size;
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Mark, Series};

    #[test]
    fn text_stays_text_and_bad_points_are_left_out() {
        let name = "<script>\"&";
        let marks = [1.0, 0.0, f64::NAN, f64::MAX].map(|x| Mark::new(x, 5.0, name));
        let plot = |series| Plot { logarithmic: true, ..Plot::new(name, name, series) };
        let table = Table { rows: vec![cells![name, 1]], first_number: 1, rule: Some(1) };
        let body = vec![Block::Table(table), Block::Plot(plot(vec![Series::line(name, marks)]))];
        let document = Document { title: name.into(), body, ..Document::default() };
        let html = document.html();
        assert!(!html.contains("<script") && html.contains("&lt;script&gt;&quot;&amp;"));
        assert_eq!(html.matches("<circle").count(), 1);
        assert!(!html.contains("NaN") && !plot(Vec::new()).svg().contains("NaN"));
        assert!(document.text().contains('|') && !html.contains('|'));
    }
}
