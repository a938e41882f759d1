//! The rows of an npy file, or of the arrays of an npz file side by side.

use std::fs::File;
use std::io::{self, BufReader, Read};

use itertools::Itertools;
use zip::ZipArchive;
use zip::result::ZipError;

use super::limits::{MOST_BYTES, MOST_COLUMNS, MOST_ROW_BYTES, too_large};
use super::message::{listed, or_ignore, quoted};
use super::names::{Group, Names, trimmed};
use super::reader::{Chosen, Opened, ParsedRow, Source, Stored};
use crate::error::{Parsed, Refusal};
use crate::tables::npy::{AS_NUMBERS, Element, Field, Header};

const MOST_ARRAYS: usize = 10_000;
/// An array's name is repeated in each of its columns, so its length is bounded.
const MOST_NAME_BYTES: usize = 250;

pub type Zip = ZipArchive<BufReader<File>>;

enum Container {
    Npy(Box<dyn Read>),
    Npz(Zip),
}

struct Array {
    /// The array of an npy file has an empty name.
    name: String,
    /// An array of an npz file has this index in the archive.
    member: Option<usize>,
    rows: usize,
    row_bytes: usize,
    /// This is set if `bytes` holds only the current row.
    streamed: bool,
    bytes: Vec<u8>,
}

/// Row `i` is at byte `start + i * step` of its array.
#[derive(Clone, Copy)]
struct Column {
    array: usize,
    element: Element,
    start: usize,
    step: usize,
}

#[derive(Default)]
pub struct Arrays {
    container: Option<Container>,
    arrays: Vec<Array>,
    /// What cannot be read is refused only if it is asked for.
    columns: Vec<(Stored, Parsed<Column>)>,
    rows: usize,
    done: usize,
    scratch: String,
}

impl Arrays {
    pub fn npy(mut input: Box<dyn Read>) -> Parsed<Opened> {
        let header = Header::read(&mut input)?;
        let mut names = Names { made_up: header.is_plain(), ..Names::default() };
        let mut arrays = Self { container: Some(Container::Npy(input)), ..Self::default() };
        arrays.add(&mut names, "", None, &header)?;
        Ok((names, Box::new(arrays)))
    }

    pub fn npz(mut zip: Zip) -> Parsed<Opened> {
        if zip.len() > MOST_ARRAYS {
            return Err(too_large(MOST_ARRAYS, "arrays"));
        }
        let mut names = Names::default();
        let mut arrays = Self::default();
        for member in 0..zip.len() {
            let mut file = zip.by_index(member).map_err(damaged)?;
            let name = file.name().map_err(damaged)?.into_owned();
            let Some(name) = name.strip_suffix(".npy").map(trimmed) else { continue };
            let added = Header::read(&mut file).and_then(|header| {
                names.made_up = names.columns.is_empty() && header.is_plain();
                arrays.add(&mut names, name, Some(member), &header)
            });
            if let Err(mut refusal) = added {
                refusal.problem = format!("the array {} {}", quoted(name), refusal.problem);
                arrays.columns.push((Stored::Floats, Err(refusal)));
                names.columns.push(name.chars().take(MOST_NAME_BYTES).collect());
            }
        }
        if names.columns.is_empty() {
            return Err(Refusal::new(
                "is a zip file with no NumPy arrays, and no xlsx workbook",
                "Save a spreadsheet as xlsx or CSV, and unpack an archive",
            ));
        }
        arrays.container = Some(Container::Npz(zip));
        Ok((names, Box::new(arrays)))
    }

    /// Adds all of an array's columns, or none.
    fn add(
        &mut self,
        names: &mut Names,
        name: &str,
        member: Option<usize>,
        header: &Header,
    ) -> Parsed<()> {
        let (rows, inner) = self.check(name, header)?;
        let first = self.columns.len();
        let array = self.arrays.len();
        let plain = header.is_plain();
        let row_bytes = header.item_size * inner.iter().product::<usize>();
        let fortran = header.fortran && !inner.is_empty();
        let streamed = member.is_none() && !fortran;
        for Field { name: field, element, offset, shape } in &header.fields {
            let shape = if plain { inner } else { shape };
            let base = joined(name, trimmed(field));
            let places = self.columns.len()..self.columns.len() + shape.iter().product::<usize>();
            for index in 0..places.len() {
                let bare = shape.is_empty() && !base.is_empty();
                let column = if bare { base.clone() } else { joined(&base, &index.to_string()) };
                let (start, step) = match fortran {
                    true => (rows * transposed(index, shape) * element.size, element.size),
                    false => (offset + index * element.size, row_bytes),
                };
                let found = Column { array, element: *element, start, step };
                let found = element.is_readable().then_some(found).ok_or_else(|| {
                    let problem =
                        format!("column {} holds neither real numbers nor text", quoted(&column));
                    Refusal::new(problem, AS_NUMBERS)
                });
                self.columns.push((element.stored(), found));
                names.columns.push(column);
            }
            if !shape.is_empty() && !base.is_empty() {
                names.groups.push(Group { name: base, places, shape: shape.to_vec() });
            }
        }
        if !plain && !name.is_empty() {
            let places = first..self.columns.len();
            names.groups.push(Group { name: name.into(), places, shape: Vec::new() });
        }
        let bytes = Vec::new();
        self.arrays.push(Array { name: name.into(), member, rows, row_bytes, streamed, bytes });
        Ok(())
    }

    /// Returns the rows and the shape of each, if the array can be part of a table.
    fn check<'a>(&self, name: &str, header: &'a Header) -> Parsed<(usize, &'a [usize])> {
        let fix = "Save an array with one row for each example";
        let Some((&rows, inner)) = header.shape.split_first() else {
            return Err(Refusal::new("is a single value", fix));
        };
        if !header.is_plain() && !inner.is_empty() {
            return Err(Refusal::new("has fields, and more than one dimension", fix));
        }
        let items: usize = inner.iter().product();
        let widths = header.fields.iter().map(|field| field.shape.iter().product::<usize>());
        let width = widths.clone().fold(0, usize::saturating_add).saturating_mul(items);
        if width == 0 || widths.clone().any(|width| width == 0) {
            Err(Refusal::new("has no columns, or a field with none", fix))
        } else if width.saturating_add(self.columns.len()) > MOST_COLUMNS {
            Err(too_large(MOST_COLUMNS, "columns"))
        } else if items * header.item_size > MOST_ROW_BYTES {
            Err(too_large(MOST_ROW_BYTES >> 20, "MiB in a row"))
        } else if header.fields.iter().any(|field| name.len() + field.name.len() > MOST_NAME_BYTES)
        {
            Err(Refusal::new(format!("has a name of over {MOST_NAME_BYTES} bytes"), "Shorten it"))
        } else {
            Ok((rows, inner))
        }
    }

    fn column(&self, place: usize) -> Parsed<&Column> {
        self.columns[place].1.as_ref().map_err(Refusal::clone)
    }

    fn cell(&self, place: usize) -> Parsed<(Element, &[u8])> {
        let &Column { array, element, start, step } = self.column(place)?;
        let array = &self.arrays[array];
        let row = if array.streamed { 0 } else { self.done - 1 };
        Ok((element, &array.bytes[start + row * step..][..element.size]))
    }
}

impl Source for Arrays {
    fn stored(&self, place: usize) -> Stored {
        self.columns[place].0
    }

    fn can_read(&self, place: usize, beside: usize) -> bool {
        let rows = |place: usize| Some(self.arrays[self.column(place).ok()?.array].rows);
        rows(place).is_some() && rows(place) == rows(beside)
    }

    fn rows(&self) -> Option<usize> {
        self.arrays.iter().map(|array| array.rows).all_equal_value().ok()
    }

    fn prepare(&mut self, names: &Names, chosen: &Chosen) -> Parsed<()> {
        let mut used = Vec::new();
        for place in chosen.places() {
            let advise = |refusal| chosen.or_ignore(refusal, place, &names.columns[place], "");
            used.push(self.column(place).map_err(advise)?.array);
        }
        let Some(first) = used.first().map(|&array| &self.arrays[array]) else { return Ok(()) };
        let used = used.into_iter().sorted().dedup().collect_vec();
        let arrays = used.iter().map(|&array| &self.arrays[array]);
        if let Some(other) = arrays.clone().find(|other| other.rows != first.rows) {
            let [one, another] =
                [first, other].map(|it| format!("{} in {}", it.rows, quoted(&it.name)));
            let problem = format!("has arrays that differ in their rows: {one}, and {another}");
            let refusal = Refusal::new(problem, "Save arrays of one length");
            let advised = chosen.can_ignore.then(|| or_ignore(refusal.clone(), &other.name, ""));
            return Err(advised.unwrap_or(refusal));
        }
        self.rows = first.rows;
        chosen.check_size(self.rows)?;
        let held = arrays.filter(|array| !array.streamed).map(|array| array.rows * array.row_bytes);
        if held.fold(0, usize::saturating_add) as u64 > MOST_BYTES {
            return Err(too_large(MOST_BYTES >> 30, "GiB of arrays"));
        }
        for array in used {
            let array = &mut self.arrays[array];
            match (&mut self.container, array.member) {
                (Some(Container::Npz(zip)), Some(member)) => {
                    let mut file = zip.by_index(member).map_err(damaged)?;
                    Header::read(&mut file)?;
                    array.fill(&mut file)?;
                }
                (Some(Container::Npy(input)), _) if !array.streamed => array.fill(input)?,
                _ => array.bytes.resize(array.row_bytes, 0),
            }
        }
        Ok(())
    }

    fn next(&mut self, _: &Names, chosen: &Chosen, row: &mut ParsedRow) -> Parsed<bool> {
        if let (Some(Container::Npy(input)), [array @ Array { streamed: true, .. }]) =
            (&mut self.container, &mut self.arrays[..])
        {
            if self.done < self.rows {
                input.read_exact(&mut array.bytes)?;
            } else {
                check_end(input)?;
            }
        }
        if self.done == self.rows {
            return Ok(false);
        }
        self.done += 1;
        let mut text = std::mem::take(&mut self.scratch);
        for (at, &place) in chosen.features.iter().enumerate() {
            let (element, bytes) = self.cell(place)?;
            let stored = element.number(bytes);
            let number = stored.or_else(|| {
                element.spell(bytes, &mut text);
                trimmed(&text).parse().ok()
            });
            let shown = || stored.map_or_else(|| trimmed(&text).into(), |it| format!("{it:e}"));
            row.set(chosen, at, number, shown);
        }
        for (label, place) in row.strings(chosen) {
            let (element, bytes) = self.cell(place)?;
            element.spell(bytes, &mut text);
            trimmed(&text).clone_into(label);
        }
        self.scratch = text;
        Ok(true)
    }

    fn notes(&self) -> Vec<String> {
        let Some(Container::Npz(zip)) = &self.container else { return Vec::new() };
        let others = zip.file_names().flatten().filter(|name| !name.ends_with(".npy"));
        let others = listed(others.map(|name| quoted(&name)));
        Vec::from_iter((!others.is_empty()).then(|| format!("skipped what is no array: {others}")))
    }
}

impl Array {
    /// Memory grows with the bytes that come, not with those that the header claims.
    fn fill(&mut self, input: &mut dyn Read) -> Parsed<()> {
        let length = self.rows * self.row_bytes;
        input.take(length as u64).read_to_end(&mut self.bytes)?;
        if self.bytes.len() < length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        check_end(input)
    }
}

/// Reaching the end also has gzip and zip check their sums.
fn check_end(input: &mut dyn Read) -> Parsed<()> {
    match input.take(1).read_to_end(&mut Vec::new())? {
        0 => Ok(()),
        _ => Err(Refusal::new("goes on after its array's last row", "Save all rows as one array")),
    }
}

fn joined(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() { "" } else { "." };
    format!("{outer}{dot}{inner}")
}

/// Returns the place in Fortran order of what is at `index` in C order.
fn transposed(mut index: usize, shape: &[usize]) -> usize {
    shape.iter().rfold(0, |place, side| {
        let along = index % side;
        index /= side;
        place * side + along
    })
}

pub fn damaged(error: ZipError) -> Refusal {
    let problem = format!("is a zip file that cannot be read: {error}");
    Refusal::new(problem, "Copy or save it again")
}
