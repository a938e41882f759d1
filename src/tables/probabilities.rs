//! A file of the big model's probabilities, with a row for each of the table's and a column for each class.

use std::path::Path;

use itertools::Itertools;

use super::categories::Categories;
use super::dialect::{Dialect, HeaderRow};
use super::header::Sought;
use super::input::{Input, Origin};
use super::labelled::Labelled;
use super::message::quoted;
use super::names::{Names, key};
use super::reader::{Chosen, Opened, Reader};
use super::rows::append;
use super::scores::{SLACK, top};
use crate::error::{Parsed, Refusal, Result};

/// A class with so many rows shows whether its column is its own.
const TELLING_ROWS: usize = 20;

impl Labelled {
    /// Each class's column by its name, which may follow a prefix such as `p_`. Numbers name nothing.
    fn named_columns(&self, names: &Names) -> Option<Vec<usize>> {
        let classes = Categories::new(self.classes.clone());
        let class_of = |name: &String| {
            let rest =
                || name.split_once(|letter: char| !letter.is_alphanumeric()).map(|(_, rest)| rest);
            classes.find_class(name).or_else(|| classes.find_class(rest()?))
        };
        let places = names.columns.iter().map(class_of).zip(0..).into_group_map();
        let only = |class| places.get(&Some(class))?.iter().copied().exactly_one().ok();
        let is_numbered = names.made_up
            || !names.groups.is_empty()
            || names.columns.iter().any(|name| name == "0");
        (0..self.classes.len()).map(only).collect::<Option<_>>().filter(|_| !is_numbered)
    }

    /// The rows of a file, and their width.
    fn numbers(&self, (names, source): Opened) -> Parsed<(Vec<f32>, usize)> {
        let all = || (0..names.columns.len()).filter(|&place| !names.is_unnamed(place)).collect();
        let features = self.named_columns(&names).unwrap_or_else(all);
        let width = features.len();
        let chosen = Chosen { features, held: true, ..Chosen::default() };
        let mut reader = Reader::new(names, source, chosen, &Dialect::default())?;
        let mut values = Vec::new();
        while let Some(is_good) = reader.advance()? {
            append(&mut values, reader.row.values.iter().filter(|_| is_good).map(|&x| x as f32))?;
        }
        Ok((values, width))
    }

    /// Reads them from a file.
    pub fn read_probabilities(&mut self, path: &Path, dialect: &Dialect) -> Result<()> {
        let mut read = || {
            let mut input = Input::open(Origin::Path(path))?.repeatable();
            // pandas numbers the columns that have no names.
            let places = (0..self.classes.len()).map(|place| key(&place.to_string()));
            let keys = self.classes.iter().map(|name| key(name)).chain(places).collect();
            let sought = &Sought { keys, key, complete: false };
            let mut numbers = |header| {
                let dialect = Dialect { header, encoding: dialect.encoding, ..Dialect::default() };
                self.numbers(input.source(&dialect, sought)?)
            };
            // A header of numbers is told by the count of the rows.
            let (values, width) = match numbers(HeaderRow::Absent) {
                Ok((values, width)) if values.len() != (self.file_rows + 1) * width => {
                    (values, width)
                }
                _ => numbers(HeaderRow::Found)?,
            };
            self.take_probabilities(&values, width)
        };
        read().map_err(|refusal| refusal.error(path))
    }

    /// Takes them from `[row][column]`, with a row for each of the file's, and the columns in the classes' order.
    pub fn take_probabilities(&mut self, values: &[f32], width: usize) -> Parsed<()> {
        let classes = self.classes.len();
        if width == 0 || values.len() != self.file_rows * width {
            let problem = format!(
                "has {} rows, and the table {}",
                values.len() / width.max(1),
                self.file_rows
            );
            return Err(Refusal::new(
                problem,
                "Give the probabilities of each of the table's rows, in the same order",
            ));
        }
        // Where the classes are numbers from 0, some of them may never have been the answer.
        let numbered =
            || self.classes.iter().map(|name| name.parse().ok().filter(|&at| at < width)).collect();
        let columns: Option<Vec<usize>> =
            if width == classes { Some((0..width).collect()) } else { numbered() };
        if columns.is_none() && (width, classes) != (1, 2) {
            let problem = format!("has {width} columns, and there are {classes} classes");
            return Err(Refusal::new(
                problem,
                "Give a column for each class, in the classes' sorted order or under their names",
            ));
        }
        let mut all = Vec::with_capacity(self.rows.len() * classes);
        for (at, &number) in self.rows.iter().enumerate() {
            let row = &values[number as usize * width..][..width];
            let odds = columns.as_ref().map_or_else(
                || vec![1.0 - row[0], row[0]],
                |all| all.iter().map(|&at| row[at]).collect(),
            );
            let sum: f32 = if width == 1 { 1.0 } else { row.iter().sum() };
            if !(odds.iter().all(|&p| p >= 0.0) && (sum - 1.0).abs() < SLACK) {
                let problem = format!(
                    "row {number} (from 0) has no probabilities, which are from 0 to 1 and add up to 1"
                );
                return Err(Refusal::new(
                    problem,
                    "Take the softmax of logits, and divide percentages by 100",
                ));
            }
            all.extend(self.normalised(at, odds));
        }
        self.check_order(&all)?;
        self.probabilities = all;
        Ok(())
    }

    /// Refuses probabilities whose rows or columns are in another order than the table's.
    fn check_order(&self, all: &[f32]) -> Parsed<()> {
        let tops = all.chunks(self.classes.len()).map(|row| top(row.iter().copied()) as u16);
        let pairs = self.answers.iter().copied().zip(tops).counts();
        let rows = self.answers.iter().counts();
        let agreeing: usize =
            pairs.iter().filter(|(pair, _)| pair.0 == pair.1).map(|(_, count)| count).sum();
        let is_swapped = |&(&(class, top), &count): &(&(u16, u16), &usize)| {
            // A big model with a low threshold for a rare class gives it to rows where another is likelier.
            let is_own = pairs.get(&(top, top)).is_some_and(|&same| 2 * same > rows[&top]);
            class != top && !is_own && count >= TELLING_ROWS && 4 * count > 3 * rows[&class]
        };
        if let Some((&(class, top), _)) = pairs.iter().filter(is_swapped).min() {
            let [class, top] = [class, top].map(|at| quoted(&self.classes[usize::from(at)]));
            let problem = format!(
                "where the answer is {class}, the largest probability is in the column for {top}"
            );
            return Err(Refusal::new(
                problem,
                "Put the columns in the classes' sorted order, or name them after the classes",
            ));
        } else if 2 * agreeing < self.answers.len() {
            let problem = format!(
                "has its largest probability at the answer in only {agreeing} of {} rows",
                self.answers.len()
            );
            return Err(Refusal::new(
                problem,
                "Put the rows in the table's order, and the columns in the classes' sorted order",
            ));
        }
        Ok(())
    }
}
