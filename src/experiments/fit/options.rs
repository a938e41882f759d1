//! What `fit` is told, and the schedule that it works out from the table's size.

use super::prepare::{Image, check_memory};
use super::source::{Sets, Source};
use crate::bracketing::select::Select;
use crate::bracketing::select::certify::DELTA;
use crate::bracketing::{Goal, Grids, Local, Method, SweepConfig, methods};

use crate::error::{Error, Result};
use crate::ops::optimizer::OptimizerKind;
use crate::train::TrainConfig;

const HIDDEN: usize = 32;
/// Two convolutions and poolings leave nothing of a smaller image.
const LEAST_SIDE: usize = 16;

/// The kind of local model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum LocalModel {
    /// One weight for each column
    Linear,
    /// One hidden layer of 32 units
    Mlp,
    /// Two convolutions of three filters each, for images
    NarrowLenet,
}

/// How to fit a policy. Start from the default, and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitOptions {
    /// The agreement with the big model to reach: above 0, and at most 1. The default is 0.99.
    pub target: f64,
    /// The chance that the certificate is false: above 0, and at most 0.5. The default is 0.05.
    pub delta: f64,
    /// Draws the split, the first weights and the order of the batches. The default is 0.
    pub seed: u64,
    /// The default is linear.
    pub model: LocalModel,
    /// For the narrow LeNet: a row's height and width, with any channels before or after them. By
    /// default it is the array's own shape, or else a square.
    pub image: Option<Vec<usize>>,
    pub(crate) select: Select,
    /// If empty, all that apply.
    pub(crate) methods: Vec<Method>,
    pub(crate) quick: bool,
    pub(crate) fuse: bool,
    pub(crate) epochs: Option<usize>,
    pub(crate) batch: Option<usize>,
    pub(crate) grid: Option<usize>,
    pub(crate) rate: Option<f64>,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            target: 0.99,
            delta: DELTA,
            seed: 0,
            model: LocalModel::Linear,
            image: None,
            select: Select::Certified,
            methods: Vec::new(),
            quick: false,
            fuse: true,
            epochs: None,
            batch: None,
            grid: None,
            rate: None,
        }
    }
}

pub(super) struct Plan {
    pub methods: Vec<Method>,
    pub local: Local,
    pub image: Option<Image>,
    pub config: SweepConfig,
}

impl FitOptions {
    pub(crate) fn goal(&self) -> Result<Goal> {
        let Self { target, delta, select, .. } = *self;
        if !(target > 0.0 && target <= 1.0 && (1e-100..=0.5).contains(&delta)) {
            let ranges =
                "The target must be above 0 and at most 1, and delta above 0 and at most 0.5.";
            return Err(Error::Usage(format!(
                "the target is {target}, and delta {delta}. {ranges}"
            )));
        }
        Ok(Goal { targets: vec![target], select, delta })
    }

    fn image(&self, &Source { path, table, caller, .. }: &Source<'_>) -> Result<Image> {
        let width = table.columns.len();
        let sizes = self.image.clone().or(table.shape.clone()).unwrap_or(vec![width.isqrt(); 2]);
        let fits = |Image { shape, .. }: &Image| {
            shape.features() == width && shape.height.min(shape.width) >= LEAST_SIDE
        };
        Image::of(&sizes).filter(fits).ok_or_else(|| {
            let problem = format!("has {width} columns, which are not an image of {sizes:?} with sides of at least {LEAST_SIDE}");
            let flags = "Give the shape, as in --image 28x28, 3x32x32 or 32x32x3, or choose another --model.";
            let fields = "Give the shape in `image`, as in [28, 28] or [3, 32, 32], or choose another `model`.";
            Error::file(path, problem, caller.choose(flags, fields))
        })
    }

    pub(super) fn plan(&self, source: &Source<'_>, sets: &Sets) -> Result<Plan> {
        let [rows, held_out] = [&sets.train, &sets.validation].map(Vec::len);
        let classes = source.table.classes.len();
        let width = source.table.columns.len();
        let methods = methods::chosen(&self.methods, classes)?;
        let image =
            (self.model == LocalModel::NarrowLenet).then(|| self.image(source)).transpose()?;
        // Each has its rate, the values of a knob, and the floats of a net and of a row's activations.
        let (local, rate, grid, sizes) = match (image, self.model) {
            (Some(Image { shape, .. }), _) => {
                (Local::NarrowLenet(shape), 3e-3, 4, [3 * width, 10 * width])
            }
            (None, LocalModel::Mlp) => {
                (Local::Mlp(HIDDEN), 5e-3, 6, [HIDDEN * (width + 3), 4 * HIDDEN])
            }
            (None, _) => (Local::Linear, 1e-2, 10, [width + 1, 2]),
        };
        // Each class has a sweep of its own.
        let grid = self.grid.unwrap_or(if self.quick { 3 } else { (60 / classes).clamp(3, grid) });
        let batch = self.batch.unwrap_or(if rows < 50_000 { 64 } else { 256 });
        let steps: usize = if self.quick { 600 } else { 6_000 };
        let epochs = self.epochs.unwrap_or(
            steps.div_ceil(rows.div_ceil(batch)).clamp(if self.quick { 1 } else { 3 }, 300),
        );
        let train = TrainConfig {
            batch,
            // It keeps a model that could memorise a few rows from growing without end.
            decay: (0.1 / rows as f32).max(1e-5),
            ..TrainConfig::new(
                OptimizerKind::Adam,
                self.rate.unwrap_or(rate),
                epochs,
                epochs.div_ceil(6),
            )
        };

        let nets = (grid * if classes == 2 { 13 } else { 2 * classes }) as f64;
        let each = 5 * sizes[0] + (batch.min(rows) + 256) * sizes[1] + 3 * held_out;
        let assignments = if classes == 2 { 4 * grid * rows } else { 0 };
        let floats = nets * each as f64 + ((rows + held_out) * (width + 16) + assignments) as f64;
        let fix = source.caller.choose(
            "Give fewer rows or columns, or lower --grid or --batch.",
            "Give fewer rows or columns.",
        );
        check_memory(source.path, 4.0 * floats, fix)?;
        let config = SweepConfig { train, bounded: train, grids: Grids::new(grid, 24.0, grid) };
        Ok(Plan { methods, local, image, config })
    }
}
