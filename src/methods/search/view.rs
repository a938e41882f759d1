//! What a net sees of a row: its scaled columns, a window, or an image, perhaps cropped and pooled.

use itertools::{Itertools, iproduct};

use crate::methods::RawRows;
use crate::policy::{Model, Pool, Scaling, Scratch};

/// The shares of an image's sides that a crop keeps.
const CROPS: [f64; 3] = [1.0, 0.86, 0.72];
/// The sides of the squares, as far as they leave three along each side of the image.
const WINDOWS: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

#[derive(Clone)]
pub struct View {
    pub scaling: Scaling,
    /// A body of no layers.
    pub input: Model,
}

impl View {
    pub fn of_columns(scaling: Scaling) -> Self {
        Self { input: Model::flat(scaling.centre.len()), scaling }
    }

    /// An image, and each pooling of each of its central crops.
    pub fn of_image(scaling: &Scaling, image: &Model) -> Vec<Self> {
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
        let view = |pool| Self { scaling: scaling.clone(), input: Model { pool, ..image.clone() } };
        let pools = iproduct!(WINDOWS, CROPS).filter_map(pool).unique().map(Some);
        std::iter::once(None).chain(pools).map(view).collect()
    }

    /// These rows, one after another, exactly as a policy would see them.
    pub(super) fn of(&self, raw: RawRows<'_>, rows: &[u32]) -> Vec<f32> {
        let mut all = Vec::with_capacity(rows.len() * self.input.width());
        let [mut row, mut scaled] = [(); 2].map(|()| vec![0.0; self.scaling.centre.len()]);
        let scratch = &mut Scratch::default();
        for &number in rows {
            raw.read(number, &mut row);
            self.scaling.apply(&row, &mut scaled);
            all.extend(self.input.first_input(&scaled, scratch));
        }
        all
    }
}
