//! The residual shortcut, and the ReLU that ends a layer with it:
//!
//! ```text
//! y[c][i][j] = max(0, z[c][i][j] + x[c - skipped][stride * i][stride * j])
//! ```
//!
//! Where `y` has half of `x`'s rows and columns the stride is 2. Where it has more channels, `x`
//! goes in the middle ones. Going forward this is an [`Epilogue`], which the op that makes `z`
//! applies before it stores. Going backward it is an op, which also adds up the gradients of a
//! tensor with two uses.

use crate::ops::abi;
use crate::runtime::prelude::*;

pub static BACKWARD: OpInfo = OpInfo::new("shortcut-backward", VARIANTS, cases);
const VARIANTS: Variants = &[&CudaVariant::new("vector", "shortcut_backward_vector", GRID)];
const GRID: PlanOf<ShortcutGradient> = |op, _| Some(Grid::covering(op.dx.data.len() / 4));

/// How the features of `x` lie among those of `y`.
#[derive(Clone, Copy)]
pub struct Shortcut {
    from: Shape,
    to: Shape,
    stride: usize,
    /// The channels of `y` before the first that `x` reaches.
    skipped: usize,
}

impl Shortcut {
    pub fn between(from: Shape, to: Shape) -> Self {
        let stride = if from.pixels() == to.pixels() { 1 } else { 2 };
        let kept = [from.height, from.width].map(|side| side.div_ceil(stride));
        assert!(kept == [to.height, to.width] && from.channels <= to.channels);
        Self { from, to, stride, skipped: (to.channels - from.channels) / 2 }
    }

    /// Each feature of `y` that the shortcut reaches, with the feature of `x` that it adds.
    pub fn links(self) -> impl Iterator<Item = (usize, usize)> {
        let Self { from, to, .. } = self;
        (0..from.channels * to.pixels()).map(move |at| {
            let (c, i, j) = (at / to.pixels(), at / to.width % to.height, at % to.width);
            let source = (c * from.height + i * self.stride) * from.width + j * self.stride;
            (self.skipped * to.pixels() + at, source)
        })
    }

    fn args(self) -> Args<abi::shortcut::Shortcut> {
        let Self { from: Shape { channels, height, width }, stride, skipped, .. } = self;
        args!(abi::shortcut::Shortcut { channels, height, width, stride, skipped })
    }
}

/// What an op does to its result before it stores it. The default is nothing.
#[derive(Clone, Default)]
pub struct Epilogue {
    pub shortcut: Option<Tensor>,
    pub relu: bool,
}

/// Pixels on the CPU: the first, and the floats from one channel, row and column to the next.
#[derive(Clone, Copy)]
pub(super) struct Pixels {
    pub start: *mut f32,
    pub channels: usize,
    pub steps: [usize; 3],
}

impl Pixels {
    /// `tile` counts the tiles of all models.
    #[inline(always)]
    pub fn of(x: &Tensor, tile: usize, stride: usize) -> Self {
        let start = x.data.pointer().wrapping_add(tile * x.shape.features() * TILE);
        let steps = [x.shape.pixels(), stride * x.shape.width, stride].map(|step| step * TILE);
        Self { start, channels: x.shape.channels, steps }
    }

    /// A row or column that has wrapped below zero gives an address before the first.
    #[inline(always)]
    pub fn at(self, channel: usize, i: usize, j: usize) -> *mut f32 {
        let (row, column) = (i.wrapping_mul(self.steps[1]), j.wrapping_mul(self.steps[2]));
        self.start.wrapping_add(channel * self.steps[0]).wrapping_add(row).wrapping_add(column)
    }
}

/// An [`Epilogue`] for one tile, on the CPU.
#[derive(Clone, Copy)]
pub(super) struct TileEpilogue {
    /// With no shortcut it has no channels.
    pub source: Pixels,
    skipped: usize,
    floor: f32,
}

impl Epilogue {
    /// ReLU, after a random shortcut from this shape if there is one.
    pub fn sample(f: &mut Fixture<'_>, from: Option<Shape>, y: &Tensor) -> Result<Self> {
        let shortcut = from.map(|shape| f.tensor(y.models, y.tiles, shape)).transpose()?;
        Ok(Self { shortcut, relu: true })
    }

    pub(super) fn assert_suits(&self, y: &Tensor) {
        if let Some(x) = &self.shortcut {
            assert!((x.models, x.tiles) == (y.models, y.tiles));
            assert_disjoint(&[&y.data], &[&x.data]);
            Shortcut::between(x.shape, y.shape);
        }
    }

    /// `tile` counts the tiles of all models.
    #[inline(always)]
    pub(super) fn tile(&self, y: &Tensor, tile: usize) -> TileEpilogue {
        let floor = if self.relu { 0.0 } else { f32::NEG_INFINITY };
        let Some(x) = &self.shortcut else {
            let source = Pixels { channels: 0, ..Pixels::of(y, tile, 1) };
            return TileEpilogue { source, skipped: 0, floor };
        };
        let Shortcut { stride, skipped, .. } = Shortcut::between(x.shape, y.shape);
        TileEpilogue { source: Pixels::of(x, tile, stride), skipped, floor }
    }

    pub(super) fn args(&self, y: Shape) -> Args<abi::shortcut::Epilogue> {
        let from = self.shortcut.as_ref().map_or(y, |x| x.shape);
        args!(abi::shortcut::Epilogue {
            x: self.shortcut,
            shortcut: Shortcut::between(from, y).args(),
            relu: self.relu
        })
    }

    /// Applies it to `values`, which are laid out like `y`, in f64.
    pub(super) fn reference(&self, device: &Device, y: &Tensor, values: &mut [f64]) -> Result<()> {
        if let Some(x) = &self.shortcut {
            let added = widen(device, &x.data)?;
            for_each_link(x, y, |to, from| values[to] += added[from]);
        }
        values.iter_mut().filter(|value| self.relu && **value < 0.0).for_each(|value| *value = 0.0);
        Ok(())
    }
}

impl TileEpilogue {
    /// # Safety
    /// The pixel lies in `y`, and nothing writes to the shortcut.
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(
        self,
        simd: S,
        mut value: Floats<S>,
        [channel, i, j, lane]: [usize; 4],
    ) -> Floats<S> {
        let channel = channel.wrapping_sub(self.skipped);
        if channel < self.source.channels {
            // SAFETY: `Shortcut::between` gave each pixel of `y` one of `x`.
            value = value + unsafe { Floats::read(simd, self.source.at(channel, i, j).add(lane)) };
        }
        value.at_least(self.floor)
    }
}

/// Calls `link(in y, in x)` with the places of every pair of elements that the shortcut joins.
fn for_each_link(x: &Tensor, y: &Tensor, mut link: impl FnMut(usize, usize)) {
    for (to, from) in Shortcut::between(x.shape, y.shape).links() {
        for (model, row) in y.all_rows() {
            link(y.index(model, row, to), x.index(model, row, from));
        }
    }
}

/// The gradient of a tensor that may have come out of a ReLU.
#[derive(Clone)]
pub struct MaskedGrad {
    pub dy: Tensor,
    /// The ReLU's output. Where it is not above 0, `dy` does not pass.
    pub y: Option<Tensor>,
}

impl MaskedGrad {
    pub fn sample(f: &mut Fixture<'_>, like: &Tensor, relu: bool) -> Result<Self> {
        let (models, tiles, shape) = like.dimensions();
        let y = relu.then(|| like.zeros_like(f.device)).transpose()?;
        if let Some(y) = &y {
            f.device.write(&y.data, &f.picks(y.data.len(), &[0.0, 0.0, 0.25, 2.0]))?;
        }
        Ok(Self { dy: f.tensor(models, tiles, shape)?, y })
    }

    pub(super) fn assert_suits(&self, dx: &Tensor) {
        assert!((self.dy.models, self.dy.tiles) == (dx.models, dx.tiles));
        for read in self.y.iter().chain([&self.dy]) {
            assert_eq!(read.dimensions(), self.dy.dimensions());
            assert_disjoint(&[&dx.data], &[&read.data]);
        }
    }

    pub(super) fn args(&self) -> Args<abi::shortcut::MaskedGrad> {
        args!(abi::shortcut::MaskedGrad { dy: self.dy, y: self.y })
    }

    /// # Safety
    /// Nothing writes to either tensor while the result lives.
    #[inline(always)]
    pub(super) unsafe fn plane(&self, plane: usize) -> PlaneGrad<'_> {
        let len = self.dy.shape.pixels() * TILE;
        // SAFETY: passed on to the caller.
        unsafe {
            let y = self.y.as_ref().map(|y| y.data.part(plane * len, len));
            PlaneGrad(self.dy.data.part(plane * len, len), y)
        }
    }

    /// What passes, in f64.
    pub(super) fn reference(&self, device: &Device) -> Result<Vec<f64>> {
        let mut grads = widen(device, &self.dy.data)?;
        if let Some(y) = &self.y {
            let pairs = grads.iter_mut().zip(device.read(&y.data)?);
            pairs.for_each(|(grad, y)| *grad = if y > 0.0 { *grad } else { 0.0 });
        }
        Ok(grads)
    }
}

/// One channel of one tile of [`MaskedGrad`], on the CPU.
#[derive(Clone, Copy)]
pub(super) struct PlaneGrad<'a>(&'a [f32], Option<&'a [f32]>);

impl PlaneGrad<'_> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, at: usize) -> Floats<S> {
        let dy = Floats::load(simd, self.0, at);
        let zero = Floats::zero(simd);
        match self.1 {
            Some(y) => Floats::load(simd, y, at).above(zero).select(dy, zero),
            None => dy,
        }
    }
}

/// `dx = other + the gradients, carried back along the shortcut`.
pub struct ShortcutGradient {
    grads: MaskedGrad,
    /// The gradient from `x`'s other uses.
    other: Option<Tensor>,
    shortcut: Shortcut,
    dx: Tensor,
}

impl ShortcutGradient {
    pub fn new(grads: MaskedGrad, other: Option<Tensor>, dx: &Tensor) -> Self {
        grads.assert_suits(dx);
        if let Some(other) = &other {
            assert_eq!(other.dimensions(), dx.dimensions());
            assert_disjoint(&[&dx.data], &[&other.data]);
        }
        let shortcut = Shortcut::between(dx.shape, grads.dy.shape);
        Self { grads, other, shortcut, dx: dx.clone() }
    }
}

impl TaskKernel for ShortcutGradient {
    /// A task is one channel of one tile of `dx`.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, plane: usize) {
        let Shortcut { from, to, stride, skipped } = self.shortcut;
        let len = from.pixels() * TILE;
        let source = plane / from.channels * to.channels + skipped + plane % from.channels;
        // SAFETY: this plane of `dx` belongs to this task, and no task writes the rest.
        let (dx, grads, other) = unsafe {
            let other = self.other.as_ref().map(|other| other.data.part(plane * len, len));
            (self.dx.data.part_mut(plane * len, len), self.grads.plane(source), other)
        };
        if let Some(other) = other.filter(|_| stride == 1) {
            for at in (0..len).step_by(S::F32_LANES) {
                (Floats::load(simd, other, at) + grads.load(simd, at)).store(dx, at);
            }
            return;
        }
        match other {
            Some(other) => dx.copy_from_slice(other),
            None => dx.fill(0.0),
        }
        for i in 0..to.height {
            for j in 0..to.width {
                for lane in (0..TILE).step_by(S::F32_LANES) {
                    let at = (i * from.width + j) * stride * TILE + lane;
                    let grad = grads.load(simd, (i * to.width + j) * TILE + lane);
                    (Floats::load(simd, dx, at) + grad).store(dx, at);
                }
            }
        }
    }
}

impl Op for ShortcutGradient {
    fn info(&self) -> &'static OpInfo {
        &BACKWARD
    }

    fn work(&self) -> Work {
        Work::over(&self.dx)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.dx.planes(), self.dx.shape.pixels() * TILE * 16);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::shortcut::ShortcutArgs {
            grads: self.grads.args(),
            other: self.other,
            dx: self.dx,
            planes: self.dx.planes(),
            shortcut: self.shortcut.args(),
            out_channels: self.shortcut.to.channels,
        });
        // SAFETY: `new` held the tensors to the shortcut's shapes.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let other = self.other.as_ref().map(|other| widen(device, &other.data)).transpose()?;
        let mut dx = other.unwrap_or_else(|| vec![0.0; self.dx.data.len()]);
        let grads = self.grads.reference(device)?;
        for_each_link(&self.dx, &self.grads.dy, |to, from| dx[from] += grads[to]);
        Ok(vec![Expected::new("dx", &self.dx.data, dx, 1e-7)])
    }
}

fn cases(shapes: &Shapes) -> Vec<Case> {
    let case =
        |name: &str, [models, tiles]: [usize; 2], [from, to]: [Shape; 2], relu, other: bool| {
            Case::new(name, move |f| {
                let grads =
                    MaskedGrad::sample(f, &Tensor::zeros(f.device, models, tiles, to)?, relu)?;
                let other = other.then(|| f.tensor(models, tiles, from)).transpose()?;
                let dx = Tensor::zeros(f.device, models, tiles, from)?;
                Ok(ShortcutGradient::new(grads, other, &dx))
            })
        };
    let image = Shape::image;
    let stage = shapes.resnet_stage(2);
    let cost = Cost::streaming(shapes.batch, stage, 4 * stage.features());
    vec![
        case("one", [1, 1], [image(1, 1, 1); 2], false, true),
        case("same", [2, 3], [image(3, 5, 7); 2], true, true),
        case("halved", [3, 2], [image(3, 7, 6), image(8, 4, 3)], true, true).tuned(true),
        case("alone", [1, 1], [image(2, 4, 5), image(4, 2, 3)], true, false),
        case("resnet-2", [1, shapes.tiles()], [stage; 2], true, true).benchmark(cost),
    ]
}
