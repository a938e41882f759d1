//! The cascade experiments' rows, and which of their columns each sensor gives.

use std::fs::File;
use std::path::Path;

use itertools::iproduct;

use super::Images;
use super::mnist::{Dataset, PIXELS, SIDE};
use crate::error::{Error, Result};
use crate::note::Note;
use crate::progress::note;
use crate::tables::{Described, Schema, Table};

/// The sides of MNIST's four sensors.
const RESOLUTIONS: [usize; 4] = [4, 7, 14, SIDE];
const FEWEST_ROWS: usize = 10;

pub struct SensorData {
    /// Each sensor's columns, in the order of reading.
    pub sensors: fn() -> Vec<Vec<usize>>,
    /// Without one, the rows are MNIST's images at each resolution.
    csv: Option<Csv>,
}

struct Csv {
    file: &'static str,
    built_in: Option<&'static [u8]>,
    /// The names of a [`Schema`], with spaces between them.
    columns: fn() -> String,
    classes: usize,
    /// The training rows, and all rows. Other files are cut in proportion. Without it, the same
    /// rows train and test.
    split: Option<[usize; 2]>,
    fingerprint: &'static str,
}

pub struct Data {
    pub train: Table,
    pub test: Table,
    pub names: Described,
    pub fingerprint: String,
    /// Whether these are the rows that the paper used.
    pub canonical: bool,
}

pub const MNIST: SensorData = SensorData {
    sensors: || ranges(&[0, 1, 2, 3, 4].map(|count| pooled_width(&RESOLUTIONS[..count]))),
    csv: None,
};

pub const LANDSAT: SensorData = SensorData {
    sensors: || (0..4).map(|band| (band..36).step_by(4).collect()).collect(),
    csv: Some(Csv {
        file: "landsat.csv",
        built_in: Some(include_bytes!("../../data/uci/landsat.csv.gz")),
        columns: || (1..=36).rev().fold("label|classes".into(), |rest, i| format!("x.{i} {rest}")),
        classes: 6,
        split: Some([4_435, 6_435]),
        fingerprint: "8e0e5f0e50ee17ac002262b47ba0db9939d08185ebf29eca04808914bb18ba69",
    }),
};

pub const LETTER: SensorData = SensorData {
    sensors: || ranges(&[0, 5, 12, 16]),
    csv: Some(Csv {
        file: "letter.csv",
        built_in: Some(include_bytes!("../../data/uci/letter.csv.gz")),
        columns: || {
            "x.box y.box width high onpix x.bar y.bar x2bar y2bar xybar x2ybr xy2br x.ege xegvy \
             y.ege yegvx label|lettr"
                .into()
        },
        classes: 26,
        split: Some([16_000, 20_000]),
        fingerprint: "168e243db072083c306189820a6f8bc469de83eeadef46213e1e13b973b9ccb3",
    }),
};

pub const PIMA: SensorData = SensorData {
    sensors: || vec![vec![0, 2, 3, 5, 6, 7], vec![1], vec![4]],
    csv: Some(Csv {
        file: "pima.csv",
        built_in: None,
        columns: || {
            "pregnant|pregnancies glucose pressure|bloodpressure triceps|skinthickness insulin \
             mass|bmi pedigree|diabetespedigreefunction age label|diabetes|outcome"
                .into()
        },
        classes: 2,
        split: None,
        fingerprint: "45074e6335ed965c5b5a165445dc61b60b000cc7486be6e600bbabc8d49edb66",
    }),
};

fn ranges(ends: &[usize]) -> Vec<Vec<usize>> {
    ends.windows(2).map(|ends| (ends[0]..ends[1]).collect()).collect()
}

impl SensorData {
    pub fn tests_on_training_rows(&self) -> bool {
        self.csv.as_ref().is_some_and(|csv| csv.split.is_none())
    }

    /// Whether `--data-dir` is the only way to its rows.
    pub fn needs_folder(&self) -> bool {
        self.csv.as_ref().is_some_and(|csv| csv.built_in.is_none())
    }

    /// Returns at most so many training rows, and so many test rows, spread evenly over those there are.
    pub fn load(&self, folder: Option<&Path>, most: usize) -> Result<Data> {
        let spread = |rows: usize| (0..rows.min(most)).map(move |i| i * rows / rows.min(most));
        let Some(csv) = &self.csv else {
            let data = Dataset::load(folder)?;
            let [train, test] =
                [&data.train, &data.test].map(|part| pooled(part, spread(part.labels.len())));
            let pixels =
                |side: usize| (0..side * side).map(move |at| format!("{side}x{side}.{at}"));
            let columns = RESOLUTIONS.into_iter().flat_map(pixels).collect();
            let last_class = train.labels.iter().copied().fold(1, u16::max);
            let classes = (0..=last_class).map(|digit| digit.to_string()).collect();
            let names = Described { columns, classes, notes: Vec::new() };
            let (canonical, fingerprint) = (data.is_mnist(), data.fingerprint);
            return Ok(Data { train, test, names, canonical, fingerprint });
        };
        let (all, names) = csv.read(folder)?;
        let fingerprint = all.fingerprint();
        let cut = csv.split.map(|[train, of]| all.rows() * train / of);
        let [train, test] = [0..cut.unwrap_or(all.rows()), cut.unwrap_or(0)..all.rows()]
            .map(|range| all.part(spread(range.len()).map(|i| range.start + i)));
        Ok(Data { train, test, names, canonical: fingerprint == csv.fingerprint, fingerprint })
    }
}

impl Csv {
    fn read(&self, folder: Option<&Path>) -> Result<(Table, Described)> {
        let columns = (self.columns)().split(' ').map(String::from).collect();
        let schema = Schema { columns, classes: self.classes };
        let Some(folder) = folder else {
            let built_in = self.built_in.unwrap_or_default();
            return schema.read(built_in).map_err(|refusal| refusal.error(Path::new(self.file)));
        };
        let [plain, packed] = ["", ".gz"].map(|end| folder.join(format!("{}{end}", self.file)));
        let path = if !plain.exists() && packed.exists() { packed } else { plain };
        let file = File::open(&path).map_err(|error| {
            let fix = format!("Give --data-dir the folder that holds {}.", self.file);
            Error::file(&path, format!("cannot be opened: {error}"), fix)
        })?;
        let (table, names) = schema.read(file).map_err(|refusal| refusal.error(&path))?;
        for Note { text, .. } in &names.notes {
            note(format_args!("note: {}: {text}", path.display()));
        }
        if table.rows() < FEWEST_ROWS {
            let fix = format!("Give it at least {FEWEST_ROWS}.");
            return Err(Error::file(&path, format!("holds {} rows", table.rows()), fix));
        }
        Ok((table, names))
    }
}

fn pooled_width(sides: &[usize]) -> usize {
    sides.iter().map(|side| side * side).sum()
}

/// These images' block means, at each resolution in turn.
fn pooled(images: &Images, chosen: impl ExactSizeIterator<Item = usize>) -> Table {
    let width = pooled_width(&RESOLUTIONS);
    let mut table =
        Table { width, values: Vec::with_capacity(chosen.len() * width), labels: Vec::new() };
    for image in chosen {
        let pixels = &images.pixels[image * PIXELS..][..PIXELS];
        for block in RESOLUTIONS.map(|side| SIDE / side) {
            for (band, left) in iproduct!(pixels.chunks(block * SIDE), (0..SIDE).step_by(block)) {
                let inside = band.chunks(SIDE).flat_map(|line| &line[left..left + block]);
                let sum: u32 = inside.map(|&pixel| u32::from(pixel)).sum();
                table.values.push(f64::from(sum) / (block * block) as f64);
            }
        }
        table.labels.push(images.labels[image].into());
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_tables_have_the_papers_sizes_and_each_column_is_in_one_sensor() {
        for (task, sizes) in [(LANDSAT, (4_435, 2_000, 36)), (LETTER, (16_000, 4_000, 16))] {
            let Data { train, test, canonical, .. } = task.load(None, usize::MAX).unwrap();
            assert_eq!((canonical, (train.rows(), test.rows(), train.width)), (true, sizes));
        }
        for (task, width) in [(MNIST, 1_045), (LANDSAT, 36), (LETTER, 16), (PIMA, 8)] {
            let mut columns = (task.sensors)().concat();
            columns.sort_unstable();
            assert_eq!(columns, Vec::from_iter(0..width));
        }
    }

    #[test]
    fn a_pixel_shows_in_one_block_of_each_resolution() {
        let mut pixels = vec![0; PIXELS];
        pixels[9 * SIDE + 22] = 196;
        let table = pooled(&Images { pixels, labels: vec![3] }, 0..1);
        let lit =
            Vec::from_iter(table.values.into_iter().enumerate().filter(|(_, mean)| *mean != 0.0));
        assert_eq!(
            lit,
            [(4 + 3, 4.0), (16 + 14 + 5, 12.25), (65 + 56 + 11, 49.0), (261 + 252 + 22, 196.0)]
        );
    }
}
