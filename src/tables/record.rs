//! One row of cells, from a text or a sheet.

use super::names::trimmed;

#[derive(Clone, Default)]
pub struct Record {
    pub text: String,
    pub ends: Vec<usize>,
    /// This is 1 if the text still has its delimiters.
    pub gap: usize,
    /// For a sheet: the value of each cell that holds a number.
    pub numbers: Vec<Option<f64>>,
    pub first_line: u64,
    /// This is a later line if a quoted cell holds a line break.
    pub last_line: u64,
    /// This is set if the last cell's quote was never closed.
    pub open: bool,
    /// This is set if runs of spaces were each taken for one.
    pub aligned: bool,
    /// This is set if the line has only spaces: no delimiter, and no quotes.
    pub is_empty_line: bool,
}

impl Record {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// Returns a cell, trimmed.
    #[inline(always)]
    pub fn cell(&self, place: usize) -> &str {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before] + self.gap);
        let cell = &self.text[start..self.ends[place]];
        if let [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] = cell.as_bytes() {
            return cell;
        }
        // After a space, the splitter takes quotes for text.
        let inner = cell.strip_prefix(' ').map(trimmed).and_then(|cell| cell.strip_prefix('"'));
        trimmed(inner.and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell))
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.width()).map(|place| self.cell(place))
    }

    /// Counts the cells up to the last that is not empty. Spreadsheets add and drop the others.
    pub fn filled(&self) -> usize {
        (0..self.width()).rfind(|&place| !self.cell(place).is_empty()).map_or(0, |last| last + 1)
    }

    /// Takes each run of spaces for one delimiter, and drops those at the ends.
    pub fn close_gaps(&mut self) {
        let width = self.width();
        self.ends.dedup();
        self.ends.retain(|&end| end > 0);
        self.aligned = self.width() < width;
    }
}
