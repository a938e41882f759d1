//! What a net sees of a row: its scaled columns or some of them, steps, a window, or an image, perhaps cropped and pooled.

use itertools::{Itertools, iproduct};

use crate::methods::RawRows;
use crate::policy::{Footprint, Model, Pool, Preprocessing, Scaling, Scratch};
use crate::tables::{Entry, Row, SparseRows};

/// The shares of an image's sides that a crop keeps.
const CROPS: [f64; 3] = [1.0, 0.86, 0.72];
/// The sides of the squares, as far as they leave three along each side of the image.
const WINDOWS: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

#[derive(Clone)]
pub struct View {
    /// Views of one kind differ only in how much of a row they keep. It is a phrase, such as `steps`.
    pub kind: &'static str,
    pub preprocessing: Preprocessing,
    pub scaling: Scaling,
    /// A body of no layers.
    pub input: Model,
    /// If the rows stay sparse, the mean number of a row's entries.
    pub entries: Option<f64>,
    /// Whether nets on it learn from the search's teacher, and not from the big model.
    pub is_taught: bool,
    pub(super) footprint: Footprint,
}

/// Rows as a net sees them.
pub(super) enum Seen {
    Dense(Vec<f32>),
    Sparse(SparseRows),
}

impl Seen {
    pub fn row(&self, row: usize, width: usize) -> Row<'_> {
        match self {
            Self::Dense(all) => Row::Dense(&all[row * width..][..width]),
            Self::Sparse(all) => Row::Sparse(all.row(row)),
        }
    }
}

impl View {
    pub fn new(
        kind: &'static str,
        preprocessing: Preprocessing,
        scaling: Scaling,
        input: Model,
    ) -> Self {
        let footprint = Footprint::of_inputs(&preprocessing, &scaling);
        Self { kind, preprocessing, scaling, input, entries: None, is_taught: false, footprint }
    }

    pub fn flat(kind: &'static str, preprocessing: Preprocessing, scaling: Scaling) -> Self {
        let input = Model::flat(scaling.centre.len());
        Self::new(kind, preprocessing, scaling, input)
    }

    /// Whether it has as many columns as an embedding or a vocabulary has.
    pub(super) fn is_wide(&self) -> bool {
        self.is_flat() && !self.is_taught && self.input.width() >= 300
    }

    pub(super) fn is_flat(&self) -> bool {
        self.input.input[1..] == [1, 1]
    }

    /// An image, and each pooling of each of its central crops.
    pub fn of_image(preprocessing: &Preprocessing, scaling: &Scaling, image: &Model) -> Vec<Self> {
        let [_, height, width] = image.input;
        let pool = |(window, crop): (usize, f64)| {
            let cells = |side: usize| {
                ((side as f64 * crop / window as f64).round() as usize).min(side / window)
            };
            let (rows, columns) = (cells(height), cells(width));
            let [top, left] =
                [height - rows * window, width - columns * window].map(|rest| rest / 2);
            let changes = (rows, columns) != (height, width);
            (changes && rows.min(columns) >= 3).then_some(Pool { top, left, window, rows, columns })
        };
        let view = |pool| {
            Self::new(
                "pixels",
                preprocessing.clone(),
                scaling.clone(),
                Model { pool, ..image.clone() },
            )
        };
        let pools = iproduct!(WINDOWS, CROPS).filter_map(pool).unique().map(Some);
        std::iter::once(None).chain(pools).map(view).collect()
    }

    /// These rows of so many columns, as a policy would see them. What training never saw is 0.
    pub(super) fn of(&self, raw: RawRows<'_>, columns: usize, rows: &[u32]) -> Seen {
        let Self { preprocessing, scaling, input, .. } = self;
        let [mut room, mut dense, mut features] = [(); 3].map(|()| Vec::new());
        if self.entries.is_some() {
            let scaled = |(feature, x): Entry| (feature, x * scaling.scale[feature as usize]);
            let row = |&at: &u32| {
                preprocessing
                    .entries(raw.row(at as usize, columns, &mut room))
                    .map(scaled)
                    .collect_vec()
            };
            return Seen::Sparse(SparseRows::of(input.width(), rows.iter().map(row)));
        }
        let mut all = Vec::with_capacity(rows.len() * input.width());
        let (mut scaled, scratch) = (vec![0.0; scaling.centre.len()], &mut Scratch::default());
        for &at in rows {
            let row = raw.row(at as usize, columns, &mut room).dense(columns, &mut dense);
            scaling.apply(preprocessing.encode(row, &mut features), &mut scaled);
            all.extend(
                input
                    .first_input(&scaled, scratch)
                    .iter()
                    .map(|&x| if x.is_nan() { 0.0 } else { x }),
            );
        }
        Seen::Dense(all)
    }
}
