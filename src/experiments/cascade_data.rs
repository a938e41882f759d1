//! The four tasks of Wang, Trapeznikov and Saligrama, "An LP for Sequential Learning Under
//! Budgets", AISTATS 2014: their rows, their sensors, and the paper's figures.

use std::fs::File;
use std::path::Path;

use crate::cascade::{Method, Sensor};
use crate::data::Images;
use crate::data::mnist::{Dataset, PIXELS, SIDE};
use crate::data::table::{Schema, Table};
use crate::error::{Error, Result};
use crate::progress::note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Mnist,
    Landsat,
    Letter,
    Pima,
}

pub struct Data {
    pub train: Table,
    pub test: Table,
    pub fingerprint: String,
    /// Whether these are the rows that the paper used.
    pub canonical: bool,
}

/// The sides of MNIST's four sensors.
const RESOLUTIONS: [usize; 4] = [4, 7, 14, SIDE];
const FEWEST_ROWS: usize = 10;

/// A task whose rows come as a CSV file.
struct Tabular {
    file: &'static str,
    built_in: Option<&'static [u8]>,
    schema: Schema,
    /// The training rows, and all rows. Other files are cut in proportion. Without it, the same
    /// rows train and test.
    split: Option<(usize, usize)>,
    fingerprint: &'static str,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mnist => "cascade-mnist",
            Self::Landsat => "cascade-landsat",
            Self::Letter => "cascade-letter",
            Self::Pima => "cascade-pima",
        }
    }

    /// The target error, and the budgets of `myopic`, `alternating` and `lp` that reach it.
    fn paper(self) -> (f64, [f64; 3]) {
        match self {
            Self::Mnist => (0.11, [0.81, 0.51, 0.33]),
            Self::Landsat => (0.19, [0.71, 0.42, 0.44]),
            Self::Letter => (0.40, [0.73, 0.51, 0.51]),
            Self::Pima => (0.22, [0.73, 0.48, 0.51]),
        }
    }

    pub fn target_error(self) -> f64 {
        self.paper().0
    }

    pub fn published(self, method: Method) -> Option<f64> {
        let methods = [Method::Myopic, Method::Alternating, Method::Lp];
        Some(self.paper().1[methods.iter().position(|&other| other == method)?])
    }

    /// Each costs 1.
    pub fn sensors(self) -> Vec<Sensor> {
        let ranges =
            |ends: &[usize]| ends.windows(2).map(|ends| (ends[0]..ends[1]).collect()).collect();
        let columns: Vec<Vec<usize>> = match self {
            Self::Mnist => {
                ranges(&[0, 1, 2, 3, 4].map(|count| pooled_width(&RESOLUTIONS[..count])))
            }
            Self::Landsat => (0..4).map(|band| (band..36).step_by(4).collect()).collect(),
            Self::Letter => ranges(&[0, 5, 12, 16]),
            Self::Pima => vec![vec![0, 2, 3, 5, 6, 7], vec![1], vec![4]],
        };
        columns.into_iter().map(|columns| Sensor { columns, cost: 1.0 }).collect()
    }

    fn tabular(self) -> Option<Tabular> {
        let schema = |names: &str, classes| Schema {
            columns: names.split(' ').map(String::from).collect(),
            classes,
        };
        Some(match self {
            Self::Mnist => return None,
            Self::Landsat => Tabular {
                file: "landsat.csv",
                built_in: Some(include_bytes!("../../data/uci/landsat.csv.gz")),
                schema: schema(
                    &(1..=36).rev().fold("label|classes".into(), |rest, i| format!("x.{i} {rest}")),
                    6,
                ),
                split: Some((4_435, 6_435)),
                fingerprint: "8e0e5f0e50ee17ac002262b47ba0db9939d08185ebf29eca04808914bb18ba69",
            },
            Self::Letter => Tabular {
                file: "letter.csv",
                built_in: Some(include_bytes!("../../data/uci/letter.csv.gz")),
                schema: schema(
                    "x.box y.box width high onpix x.bar y.bar x2bar y2bar xybar x2ybr xy2br x.ege \
                     xegvy y.ege yegvx label|lettr",
                    26,
                ),
                split: Some((16_000, 20_000)),
                fingerprint: "168e243db072083c306189820a6f8bc469de83eeadef46213e1e13b973b9ccb3",
            },
            Self::Pima => Tabular {
                file: "pima.csv",
                built_in: None,
                schema: schema(
                    "pregnant|pregnancies glucose pressure|bloodpressure triceps|skinthickness insulin \
                     mass|bmi pedigree|diabetespedigreefunction age label|diabetes|outcome",
                    2,
                ),
                split: None,
                fingerprint: "45074e6335ed965c5b5a165445dc61b60b000cc7486be6e600bbabc8d49edb66",
            },
        })
    }

    /// Whether `--data-dir` is the only way to its rows.
    pub fn needs_folder(self) -> bool {
        self.tabular().is_some_and(|tabular| tabular.built_in.is_none())
    }

    /// At most so many training rows, and so many test rows, spread evenly over those there are.
    pub fn load(self, folder: Option<&Path>, most: usize) -> Result<Data> {
        let spread = |rows: usize| (0..rows.min(most)).map(move |i| i * rows / rows.min(most));
        let Some(tabular) = self.tabular() else {
            let data = folder.map_or_else(Dataset::built_in, Dataset::from_folder)?;
            let [train, test] =
                [&data.train, &data.test].map(|part| pooled(part, spread(part.labels.len())));
            return Ok(Data {
                train,
                test,
                canonical: data.is_mnist(),
                fingerprint: data.fingerprint,
            });
        };
        let all = tabular.read(folder)?;
        let fingerprint = all.fingerprint();
        let cut = tabular.split.map(|(train, of)| all.rows() * train / of);
        let [train, test] = [0..cut.unwrap_or(all.rows()), cut.unwrap_or(0)..all.rows()]
            .map(|range| all.part(spread(range.len()).map(|i| range.start + i)));
        Ok(Data { train, test, canonical: fingerprint == tabular.fingerprint, fingerprint })
    }
}

impl Tabular {
    fn read(&self, folder: Option<&Path>) -> Result<Table> {
        let Some(folder) = folder else {
            let built_in = self.built_in.unwrap_or_default();
            return Ok(Table::read(Path::new(self.file), built_in, &self.schema)?.0);
        };
        let (plain, packed) = (folder.join(self.file), folder.join(format!("{}.gz", self.file)));
        let path = if !plain.exists() && packed.exists() { packed } else { plain };
        let file = File::open(&path).map_err(|error| {
            let fix = format!("Give --data-dir the folder that holds {}.", self.file);
            Error::file(&path, format!("cannot be opened: {error}"), fix)
        })?;
        let (table, notes) = Table::read(&path, file, &self.schema)?;
        notes.iter().for_each(|text| note(format_args!("note: {}: {text}", path.display())));
        if table.rows() < FEWEST_ROWS {
            let fix = format!("Give it at least {FEWEST_ROWS}.");
            return Err(Error::file(&path, format!("holds {} rows", table.rows()), fix));
        }
        Ok(table)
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
            for (band, left) in pixels
                .chunks(block * SIDE)
                .flat_map(|band| (0..SIDE).step_by(block).map(move |left| (band, left)))
            {
                let inside = band.chunks(SIDE).flat_map(|line| &line[left..left + block]);
                let sum: u32 = inside.map(|&pixel| u32::from(pixel)).sum();
                table.values.push(f64::from(sum) / (block * block) as f64);
            }
        }
        table.labels.push(images.labels[image]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_tables_have_the_papers_sizes_and_each_column_is_in_one_sensor() {
        for (task, sizes) in
            [(Task::Landsat, (4_435, 2_000, 36)), (Task::Letter, (16_000, 4_000, 16))]
        {
            let Data { train, test, canonical, .. } = task.load(None, usize::MAX).unwrap();
            assert_eq!((canonical, (train.rows(), test.rows(), train.width)), (true, sizes));
        }
        for (task, width) in
            [(Task::Mnist, 1_045), (Task::Landsat, 36), (Task::Letter, 16), (Task::Pima, 8)]
        {
            let mut columns =
                Vec::from_iter(task.sensors().into_iter().flat_map(|sensor| sensor.columns));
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
