//! Numbers as people write them, with a decimal point or a decimal comma.

use super::dialect::Decimal;
use super::message::{Tally, guess, quoted};
use super::names::half_width;
use crate::error::{Parsed, Refusal};

/// This says with which decimal marks a cell is a number.
#[derive(Clone, Copy)]
pub enum Reading {
    Text,
    Either,
    Only(Decimal),
    /// A number like 1,234 fits both marks. This is its value with a decimal point.
    Ambiguous(f64),
}

pub fn is_number(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit())
        && !matches!(reading(cell, &mut String::new()), Reading::Text)
}

/// A cell's value with whichever decimal mark fits, if it would be read as a number.
pub fn any_number(cell: &str) -> Option<f64> {
    let marked = |mark| Some(parse(cell, mark, &mut String::new())?.0);
    let number =
        cell.parse().ok().or_else(|| marked(Decimal::Point)).or_else(|| marked(Decimal::Comma));
    number.or_else(|| truth(cell))
}

fn truth(cell: &str) -> Option<f64> {
    ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)).map(|at| at as f64)
}

fn reading(cell: &str, scratch: &mut String) -> Reading {
    match [Decimal::Point, Decimal::Comma].map(|mark| parse(cell, mark, scratch)) {
        [None, None] => Reading::Text,
        [Some(_), None] => Reading::Only(Decimal::Point),
        [None, Some(_)] => Reading::Only(Decimal::Comma),
        [Some((value, _)), Some(_)] if cell.contains(['.', ',']) => Reading::Ambiguous(value),
        [Some(_), Some(_)] => Reading::Either,
    }
}

/// Returns the value, and whether its thousands were marked.
fn parse(cell: &str, mark: Decimal, scratch: &mut String) -> Option<(f64, bool)> {
    if !cell.is_ascii() && cell.chars().any(|letter| half_width(letter) != letter) {
        return parse(&String::from_iter(cell.chars().map(half_width)), mark, scratch);
    }
    let (mark, other) = if mark == Decimal::Point { ('.', ',') } else { (',', '.') };
    let digits = cell.strip_prefix(['-', '\u{2212}', '+']).unwrap_or(cell);
    scratch.clear();
    scratch.push(if cell.starts_with(['-', '\u{2212}']) { '-' } else { '+' });
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let between = [other, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
    let separator = whole.chars().find(|letter| between.contains(letter));
    if let Some(separator) = separator {
        for (place, group) in whole.split(separator).enumerate() {
            let leads = place == 0 && !group.starts_with('0') && (1..=3).contains(&group.len());
            let fits = leads || (place > 0 && group.len() == 3);
            if !fits || !group.bytes().all(|byte| byte.is_ascii_digit()) {
                return None;
            }
            scratch.push_str(group);
        }
    } else {
        scratch.push_str(whole);
    }
    if whole.len() < digits.len() {
        scratch.push('.');
        scratch.push_str(fraction);
    }
    Some((scratch.parse().ok()?, separator.is_some()))
}

/// Reads the numbers of one file, which has one decimal mark throughout.
#[derive(Default)]
pub struct Numbers {
    mark: Option<Decimal>,
    /// The row and the cell that showed the mark, unless it was given.
    witness: Option<(u64, String)>,
    /// The first cell like 1.234 that was read with a decimal point before the mark was known.
    assumed: Option<(u64, String)>,
    grouped: Tally,
    truths: Tally,
    scratch: String,
}

impl Numbers {
    pub fn new(mark: Option<Decimal>) -> Self {
        Self { mark, ..Self::default() }
    }

    pub fn knows_mark(&self) -> bool {
        self.mark.is_some()
    }

    /// Learns the mark from a cell, if it shows it.
    pub fn observe(&mut self, row: u64, cell: &str) -> Parsed<Reading> {
        let reading = reading(cell, &mut self.scratch);
        if let (None, Reading::Only(mark)) = (self.mark, reading) {
            if let (Decimal::Comma, Some((first, assumed))) = (mark, &self.assumed) {
                let [cell, assumed] = [cell, assumed].map(quoted);
                return Err(ambiguous(format!(
                    "row {row} has {cell}, with a decimal comma, so {assumed} in row {first} may \
                     be a fraction or over a thousand"
                )));
            }
            self.mark = Some(mark);
            self.witness = Some((row, cell.into()));
        }
        Ok(reading)
    }

    /// Returns the cell's value, or `None` if it is no number. `column` describes the cell's
    /// column.
    #[inline(always)]
    pub fn read(
        &mut self,
        row: u64,
        cell: &str,
        column: impl Fn() -> String,
    ) -> Parsed<Option<f64>> {
        if (self.mark == Some(Decimal::Point) || !cell.contains('.'))
            && let Ok(value) = fast_float2::parse(cell)
        {
            return Ok(Some(value));
        }
        self.read_unusual(row, cell, column)
    }

    fn read_unusual(
        &mut self,
        row: u64,
        cell: &str,
        column: impl Fn() -> String,
    ) -> Parsed<Option<f64>> {
        if self.mark.is_none() {
            match self.observe(row, cell)? {
                Reading::Ambiguous(_) if cell.contains(',') => {
                    let column = column();
                    let cell = quoted(cell);
                    return Err(ambiguous(format!(
                        "row {row}, {column}: the comma in {cell} may mark decimals or thousands"
                    )));
                }
                Reading::Ambiguous(value) => {
                    self.assumed.get_or_insert_with(|| (row, cell.into()));
                    return Ok(Some(value));
                }
                Reading::Text | Reading::Either | Reading::Only(_) => {}
            }
        }
        let mark = self.mark.unwrap_or(Decimal::Point);
        if let Some((value, grouped)) = parse(cell, mark, &mut self.scratch) {
            if grouped {
                self.grouped.add(row);
            }
            return Ok(Some(value));
        }
        let truth = truth(cell);
        if truth.is_some() {
            self.truths.add(row);
        }
        Ok(truth)
    }

    /// Says why a cell that would be a number with the other mark is none.
    pub fn clash(&mut self, cell: &str) -> Option<String> {
        let Reading::Only(mark) = reading(cell, &mut self.scratch) else { return None };
        let (has, expected) =
            if mark == Decimal::Comma { ("comma", "point") } else { ("point", "comma") };
        let why = match &self.witness {
            Some((row, witness)) => format!("row {row} has {}", quoted(witness)),
            None => format!("--decimal is {expected}"),
        };
        Some(format!("{} needs a decimal {has}, but {why}", quoted(cell)))
    }

    /// Returns the notes. In comma-separated text, a decimal point is no guess and gets none.
    pub fn notes(&self, delimiter: u8) -> impl Iterator<Item = String> {
        let guessed = match (self.mark, &self.witness, &self.assumed) {
            (Some(Decimal::Comma), Some(cell), _) => Some((cell, "comma", "point")),
            (None, _, Some(cell)) if delimiter != b',' => Some((cell, "point", "comma")),
            _ => None,
        };
        let guessed = guessed.map(|((row, cell), mark, other)| {
            let cell = quoted(cell);
            let note = format!("numbers like {cell} in row {row} are read with a decimal {mark}");
            guess(&note, &format!("--decimal {other}"))
        });
        (guessed.into_iter())
            .chain(self.grouped.note("a mark between digits is read as one between thousands"))
            .chain(self.truths.note("true and false are read as 1 and 0"))
    }
}

fn ambiguous(problem: String) -> Refusal {
    Refusal::new(problem, "Write numbers like 1234.5").or_use("--decimal point or --decimal comma")
}
