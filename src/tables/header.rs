//! Finds a text's delimiter and its header, above which a title may stand.

use std::collections::HashSet;

use super::dialect::{Dialect, HeaderRow};
use super::likeness::{counts_up, is_data};
use super::lines::{Lines, not_text};
use super::message::{Tally, guess};
use super::names::Names;
use super::number::is_number;
use super::record::Record;
use super::splitter::Splitter;
use crate::error::{Parsed, Refusal};

/// In a tie the first wins, so a lone column may have decimal commas.
const DELIMITERS: &[u8] = b"\t;,|";
/// A header is looked for in so many lines, and may span as many.
const EARLY_LINES: u64 = 100;

/// The names by which the header is known.
pub struct Sought {
    /// The names are normalised by `key`.
    pub keys: HashSet<String>,
    pub key: fn(&str) -> String,
    /// This is set if no other column will be read. A row with all the names is then the header.
    pub complete: bool,
}

struct Candidate {
    record: Record,
    delimiter: u8,
    known: usize,
    numbers: usize,
    filled: usize,
    /// This is set if a row above it is as wide, and has numbers.
    under_data: bool,
}

/// NumPy's savetxt, and other programs, write the header as a comment.
fn uncommented(name: &str) -> &str {
    name.strip_prefix(['#', '%']).filter(|rest| rest.starts_with(' ')).map_or(name, str::trim_start)
}

impl Candidate {
    fn new(record: Record, delimiter: u8, sought: &Sought) -> Self {
        let cells = Vec::from_iter(record.cells().filter(|cell| !cell.is_empty()));
        let first = cells.first().map(|cell| uncommented(cell));
        let keys = HashSet::from_iter(cells.iter().copied().chain(first).map(sought.key));
        let known = keys.intersection(&sought.keys).count();
        let numbers = cells.iter().filter(|cell| is_number(cell)).count();
        let filled = cells.len();
        // A row of numbers may hold a name by chance.
        let counts = cells.iter().enumerate().all(|(place, cell)| cell.parse() == Ok(place));
        let likely = numbers < filled || counts || (sought.complete && known == sought.keys.len());
        let known = if likely { known } else { 0 };
        Self { record, delimiter, known, numbers, filled, under_data: false }
    }

    fn has_all(&self, sought: &Sought) -> bool {
        sought.complete && self.known == sought.keys.len()
    }

    /// Only a few numbers can all turn up in a row of data by chance. Other names settle it, so
    /// that a pipe gets its first answer at once.
    fn may_be_data(&self, sought: &Sought) -> bool {
        const TOO_MANY_FOR_CHANCE: usize = 12;
        let named = sought.keys.iter().any(|key| !is_number(key));
        let numbered = self.known >= TOO_MANY_FOR_CHANCE || counts_up(&self.record);
        !(self.has_all(sought) && (named || (numbered && !self.under_data)))
    }

    /// Ranks the rows by their likeness to a header. A name that stands alone may be a title.
    fn rank(&self) -> impl Ord + use<> {
        let several = self.filled > 1;
        (self.known > 0 && several, self.known, several, self.numbers == 0, self.filled)
    }
}

/// Finds the header, and leaves `lines` at the first row of data. The strings are notes.
pub fn find(
    lines: &mut Lines,
    dialect: &Dialect,
    sought: &Sought,
) -> Parsed<(Names, Splitter, Vec<String>)> {
    let mut line = String::new();
    let mut skipped = Tally::default();
    lines.keeping = true;
    lines.next(&mut line)?;
    let declared = declared_delimiter(&line);
    lines.number = u64::from(declared.is_some());
    let given = dialect.delimiter.or(declared);
    let delimiters = given.as_ref().map_or(DELIMITERS, std::slice::from_ref);
    if let HeaderRow::At(row) = dialect.header {
        lines.keeping = false;
        while lines.number + 1 < row && lines.next(&mut line)? {
            skipped.add(lines.number);
        }
        lines.keeping = true;
    }
    let top = lines.number;
    let has_header = dialect.header != HeaderRow::Absent;
    let mut best = search(lines, delimiters, dialect.header, sought)?;
    // Names and titles have spaces too, so those part the columns only if nothing else does.
    let unknown = best.known == 0 && has_header;
    if given.is_none()
        && (unknown || (best.filled == 1 && best.numbers == 0 && !best.has_all(sought)))
    {
        lines.number = top;
        let spaced = search(lines, b" ", dialect.header, sought).ok();
        let is_lone = best.filled == 1 && best.known == 0;
        let is_better = |row: &Candidate| row.filled > 1 && (row.known > best.known || is_lone);
        best = spaced.filter(is_better).unwrap_or(best);
    }
    let first = best.record.first_line;
    let mut splitter = Splitter::new(best.delimiter);
    let mut unnamed = 0;
    let is_spaced = best.delimiter == b' ';
    let mut is_marked = false;
    if has_header && is_spaced && ["#", "%"].contains(&best.record.cell(0)) {
        let below = rows_below(lines, &mut splitter, &best.record, 1)?;
        is_marked = below.iter().all(|row| row.filled() < best.record.filled());
    } else if has_header && !is_spaced {
        unnamed = usize::from(has_row_names(lines, &mut splitter, &best.record)?);
    }
    if dialect.header == HeaderRow::Found && !is_marked && unnamed == 0 && best.may_be_data(sought)
    {
        let below = rows_below(lines, &mut splitter, &best.record, EARLY_LINES)?;
        if best.under_data || is_data(&best.record, &below) {
            let problem = format!("seems to have no header: row {first} is like the other rows");
            return Err(Refusal::new(problem, "Start it with a row of names")
                .or_use("--no-header, which names the columns 0, 1, ...")
                .or_use(format!("--header-row {first} if that row is the header")));
        }
    }
    if is_spaced && has_header && !is_marked {
        // R and pandas write no name over their index.
        let below = rows_below(lines, &mut splitter, &best.record, 1)?;
        unnamed = usize::from(below.iter().any(|row| row.width() == best.record.width() + 1));
    }
    if !best.record.aligned || unnamed == 1 {
        splitter.single_spaces = Some(best.record.filled() + unnamed - usize::from(is_marked));
    }
    lines.number = top;
    while lines.number + 1 < first && lines.next(&mut line)? {
        skipped.add(lines.number);
    }
    lines.keeping = false;

    let mut notes = Vec::from_iter(skipped.note("skipped, above the table"));
    let places = usize::from(is_marked)..best.record.filled();
    let names = if !has_header {
        let columns = places.map(|place| place.to_string()).collect();
        Names { columns, made_up: true, ..Names::default() }
    } else {
        if best.numbers == best.filled && dialect.header == HeaderRow::Found {
            if best.known == 0 {
                let problem = "has no header that names its columns";
                return Err(Refusal::new(problem, "Start it with a row of names")
                    .or_use("--no-header, which names them 0, 1, ..."));
            }
            let note = format!("row {first}: only numbers, read as the header");
            notes.push(guess(&note, "--no-header"));
        }
        lines.number = best.record.last_line;
        let name = |place: usize| match best.record.cell(place) {
            name if place == 0 && !sought.keys.contains(&(sought.key)(name)) => uncommented(name),
            name => name,
        };
        let names = places.map(|place| name(place).into());
        let columns = std::iter::repeat_n(String::new(), unnamed).chain(names).collect();
        Names { columns, line: Some(first), ..Names::default() }
    };
    Ok((names, splitter, notes))
}

/// Whether the rows have one more cell than the header, at their start, as R writes their names. A row
/// that is too long by mistake is told from that by those below it, and by a name that comes twice.
fn has_row_names(lines: &mut Lines, splitter: &mut Splitter, header: &Record) -> Parsed<bool> {
    const LINES: u64 = 20;
    let width = header.width() + 1;
    if !rows_below(lines, splitter, header, 1)?.iter().any(|row| row.width() == width) {
        return Ok(false);
    }
    let rows = rows_below(lines, splitter, header, LINES)?;
    let names = HashSet::<_>::from_iter(rows.iter().map(|row| row.cell(0)));
    let is_long = |row: &&Record| row.width() == width && row.filled() == width;
    Ok(names.len() == rows.len() && 2 * rows.iter().filter(is_long).count() > rows.len().max(2))
}

/// The rows in so many lines below a header, other than blank ones and copies of it.
fn rows_below(
    lines: &mut Lines,
    splitter: &mut Splitter,
    header: &Record,
    count: u64,
) -> Parsed<Vec<Record>> {
    let mut rows = Vec::new();
    let mut row = Record::default();
    lines.number = header.last_line;
    while lines.number < header.last_line + count
        && !lines.is_full()
        && splitter.read(lines, &mut row, EARLY_LINES)?
    {
        if row.filled() > 0 && !row.cells().eq(header.cells()) {
            rows.push(row.clone());
        }
    }
    Ok(rows)
}

/// Reads the delimiter from Excel's first line, such as `sep=;`.
fn declared_delimiter(line: &str) -> Option<u8> {
    let (word, rest) = line.trim_start_matches('"').split_at_checked(4)?;
    let delimiter = rest.bytes().next().filter(|byte| b"\t;,|: ".contains(byte));
    delimiter.filter(|_| word.eq_ignore_ascii_case("sep="))
}

/// Returns the early row that is most like a header or, if its line is given, the first with any
/// cell.
fn search(
    lines: &mut Lines,
    delimiters: &[u8],
    row: HeaderRow,
    sought: &Sought,
) -> Parsed<Candidate> {
    let mut splitters = Vec::from_iter(delimiters.iter().map(|&byte| Splitter::new(byte)));
    let mut best = None::<Candidate>;
    let mut binary = false;
    let mut widths_of_data = HashSet::new();
    for above in lines.number..lines.number + EARLY_LINES {
        let mut here = Vec::new();
        let mut ended = false;
        for splitter in &mut splitters {
            let mut record = Record::default();
            lines.number = above;
            ended = !splitter.read(lines, &mut record, EARLY_LINES)?;
            binary |= record.cells().any(|cell| cell.contains('\0'));
            if !ended && !record.open {
                here.push(Candidate::new(record, splitter.delimiter, sought));
            }
        }
        let blank = here.iter().any(|candidate| candidate.filled == 0);
        let here = match row {
            // Commas within numbers may outnumber the true delimiter.
            HeaderRow::Absent => here.into_iter().min_by_key(|candidate| candidate.filled < 2),
            _ => here.into_iter().rev().max_by_key(Candidate::rank),
        };
        if let Some(mut here) = here.filter(|_| !blank) {
            let like_data = here.numbers > 0;
            here.under_data = like_data && here.filled > 1 && !widths_of_data.insert(here.filled);
            let better = best.take().filter(|old| old.rank() >= here.rank());
            let best = best.insert(better.unwrap_or(here));
            let sure = sought.complete || (like_data && best.filled > 1);
            let found = sure && best.known == sought.keys.len();
            ended |= found || row != HeaderRow::Found;
        }
        if ended || lines.is_full() {
            break;
        }
    }
    match best {
        Some(best) if best.known > 0 || !binary => Ok(best),
        _ if binary => Err(not_text(1, &[0])),
        _ => Err(Refusal::new("has no rows", "Give it a row of names, and rows of data below")),
    }
}
