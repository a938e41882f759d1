//! A crop of an image, and mean pooling, which come before a model's layers.

use serde::{Deserialize, Serialize};

/// Each channel becomes `rows` x `columns` means, of squares that lie side by side from the pixel at
/// `top` and `left`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pool {
    pub top: usize,
    pub left: usize,
    /// The side of a square.
    pub window: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Pool {
    pub(super) fn fits(self, [_, height, width]: [usize; 3]) -> bool {
        let within = |start: usize, count: usize, side: usize| {
            let span = count.saturating_mul(self.window);
            span > 0 && start.saturating_add(span) <= side
        };
        within(self.top, self.rows, height) && within(self.left, self.columns, width)
    }

    /// A square's sum is multiplied by this.
    pub(super) fn factor(self) -> f32 {
        1.0 / (self.window * self.window) as f32
    }

    /// Replaces `means`. Each sum goes line by line.
    pub(super) fn apply(self, input: [usize; 3], planes: &[f32], means: &mut Vec<f32>) {
        let [_, height, width] = input;
        let Self { top, left, window, rows, columns } = self;
        means.clear();
        for plane in planes.chunks_exact(height * width) {
            for band in plane[top * width..].chunks_exact(window * width).take(rows) {
                let start = means.len();
                means.resize(start + columns, 0.0);
                for line in band.chunks_exact(width) {
                    for (sum, part) in means[start..].iter_mut().zip(line[left..].chunks(window)) {
                        part.iter().for_each(|pixel| *sum += pixel);
                    }
                }
            }
        }
        means.iter_mut().for_each(|sum| *sum *= self.factor());
    }
}

impl std::fmt::Display for Pool {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { window, rows, columns, .. } = self;
        write!(out, "{} x {} pixels pooled {window} x {window}", rows * window, columns * window)
    }
}
