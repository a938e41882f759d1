//! The residual shortcut, and the ReLU that ends a layer with it:
//!
//! ```text
//! y[c][i][j] = max(0, z[c][i][j] + x[c - skipped][stride * i][stride * j])
//! ```
//!
//! Where `y` has half of `x`'s rows and columns the stride is 2. Where it has more channels, `x` goes
//! in the middle ones. Going forward this is a [`Epilogue`], which the op that makes `z` applies before
//! it stores. Going backward it is an op, which also adds up the gradients of a tensor with two uses.

use std::ops::Range;

use super::case::{Case, Expected, Fixture, widen};
use crate::device::simd::{Cpu, Floats, Kernel, Simd};
use crate::device::{Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::runtime::{Op, OpInfo, Shape, TILE, Tensor, kernel_struct};

pub static BACKWARD: OpInfo = OpInfo { name: "shortcut-backward", cuda: &["vector"], cases };

/// How the features of `x` lie among those of `y`.
#[derive(Clone, Copy)]
pub struct Shortcut {
    from: Shape,
    to: Shape,
    stride: usize,
    /// The channels of `y` before the first that `x` reaches.
    skipped: usize,
}

kernel_struct! {
    pub(super) struct ShortcutArgs { channels: u32, height: u32, width: u32, stride: u32, skipped: u32 }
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
        let (from, to) = (self.from, self.to);
        (0..from.channels * to.pixels()).map(move |at| {
            let (c, i, j) = (at / to.pixels(), at / to.width % to.height, at % to.width);
            let source = (c * from.height + i * self.stride) * from.width + j * self.stride;
            (self.skipped * to.pixels() + at, source)
        })
    }

    fn args(self) -> Result<ShortcutArgs> {
        let Self { from: Shape { channels, height, width }, stride, skipped, .. } = self;
        let [channels, height, width, stride, skipped] =
            [channels, height, width, stride, skipped].map(to_u32);
        Ok(ShortcutArgs {
            channels: channels?,
            height: height?,
            width: width?,
            stride: stride?,
            skipped: skipped?,
        })
    }
}

/// What an op does to its result before it stores it. The default is nothing.
#[derive(Clone, Default)]
pub struct Epilogue {
    pub shortcut: Option<Tensor>,
    pub relu: bool,
}

kernel_struct! {
    pub(super) struct EpilogueArgs { x: u64, shortcut: ShortcutArgs, relu: u32 }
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

/// A [`Epilogue`] for one tile, on the CPU.
#[derive(Clone, Copy)]
pub(super) struct TileFinish {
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
            assert!((x.models, x.tiles) == (y.models, y.tiles) && x.is_apart_from(y));
            Shortcut::between(x.shape, y.shape);
        }
    }

    /// `tile` counts the tiles of all models.
    #[inline(always)]
    pub(super) fn tile(&self, y: &Tensor, tile: usize) -> TileFinish {
        let floor = if self.relu { 0.0 } else { f32::NEG_INFINITY };
        let Some(x) = &self.shortcut else {
            let source = Pixels { channels: 0, ..Pixels::of(y, tile, 1) };
            return TileFinish { source, skipped: 0, floor };
        };
        let Shortcut { stride, skipped, .. } = Shortcut::between(x.shape, y.shape);
        TileFinish { source: Pixels::of(x, tile, stride), skipped, floor }
    }

    pub(super) fn args(&self, y: Shape) -> Result<EpilogueArgs> {
        let (x, from) = self.shortcut.as_ref().map_or((0, y), |x| (x.data.address(), x.shape));
        Ok(EpilogueArgs { x, shortcut: Shortcut::between(from, y).args()?, relu: self.relu.into() })
    }

    /// Finishes `values`, which are laid out like `y`, in f64.
    pub(super) fn reference(&self, device: &Device, y: &Tensor, values: &mut [f64]) -> Result<()> {
        if let Some(x) = &self.shortcut {
            let added = widen(device, &x.data)?;
            for_each_link(x, y, |to, from| values[to] += added[from]);
        }
        values.iter_mut().filter(|value| self.relu && **value < 0.0).for_each(|value| *value = 0.0);
        Ok(())
    }
}

impl TileFinish {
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
        for model in 0..y.models {
            (0..y.tiles * TILE)
                .for_each(|row| link(y.index(model, row, to), x.index(model, row, from)));
        }
    }
}

/// The gradient of a tensor that may have come out of a ReLU.
#[derive(Clone)]
pub struct Slopes {
    pub dy: Tensor,
    /// The ReLU's output. Where it is not above 0, `dy` does not pass.
    pub y: Option<Tensor>,
}

impl Slopes {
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
        let sound = |y: &Tensor| y.dimensions() == self.dy.dimensions() && y.is_apart_from(dx);
        assert!(sound(&self.dy) && self.y.iter().all(sound));
    }

    /// `dy` and `y` for a kernel.
    pub(super) fn args(&self) -> [u64; 2] {
        [self.dy.data.address(), self.y.as_ref().map_or(0, |y| y.data.address())]
    }

    /// # Safety
    /// Nothing writes to either tensor while the result lives.
    #[inline(always)]
    pub(super) unsafe fn plane(&self, plane: usize) -> PlaneSlopes<'_> {
        let len = self.dy.shape.pixels() * TILE;
        // SAFETY: passed on to the caller.
        unsafe {
            let y = self.y.as_ref().map(|y| y.data.part(plane * len, len));
            PlaneSlopes(self.dy.data.part(plane * len, len), y)
        }
    }

    /// What passes, in f64.
    pub(super) fn reference(&self, device: &Device) -> Result<Vec<f64>> {
        let mut slopes = widen(device, &self.dy.data)?;
        if let Some(y) = &self.y {
            let pairs = slopes.iter_mut().zip(device.read(&y.data)?);
            pairs.for_each(|(slope, y)| *slope = if y > 0.0 { *slope } else { 0.0 });
        }
        Ok(slopes)
    }
}

/// One channel of one tile of [`Slopes`], on the CPU.
#[derive(Clone, Copy)]
pub(super) struct PlaneSlopes<'a>(&'a [f32], Option<&'a [f32]>);

impl PlaneSlopes<'_> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, at: usize) -> Floats<S> {
        let (dy, zero) = (Floats::load(simd, self.0, at), Floats::splat(simd, 0.0));
        match self.1 {
            Some(y) => Floats::load(simd, y, at).above(zero).select(dy, zero),
            None => dy,
        }
    }
}

/// `dx = other + the slopes, carried back along the shortcut`.
pub struct ShortcutGradient {
    slopes: Slopes,
    /// The gradient from `x`'s other uses.
    other: Option<Tensor>,
    shortcut: Shortcut,
    dx: Tensor,
}

impl ShortcutGradient {
    pub fn new(slopes: Slopes, other: Option<Tensor>, dx: &Tensor) -> Self {
        slopes.assert_suits(dx);
        assert!(other.iter().all(|x| x.dimensions() == dx.dimensions() && x.is_apart_from(dx)));
        let shortcut = Shortcut::between(dx.shape, slopes.dy.shape);
        Self { slopes, other, shortcut, dx: dx.clone() }
    }
}

impl Kernel for ShortcutGradient {
    /// A task is one channel of one tile of `dx`.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let Shortcut { from, to, stride, skipped } = self.shortcut;
        let len = from.pixels() * TILE;
        for plane in tasks {
            let source = plane / from.channels * to.channels + skipped + plane % from.channels;
            // SAFETY: this plane of `dx` belongs to this task, and no task writes the rest.
            let (dx, slopes, other) = unsafe {
                let other = self.other.as_ref().map(|other| other.data.part(plane * len, len));
                (self.dx.data.part_mut(plane * len, len), self.slopes.plane(source), other)
            };
            if let Some(other) = other.filter(|_| stride == 1) {
                for at in (0..len).step_by(S::F32_LANES) {
                    (Floats::load(simd, other, at) + slopes.load(simd, at)).store(dx, at);
                }
                continue;
            }
            match other {
                Some(other) => dx.copy_from_slice(other),
                None => dx.fill(0.0),
            }
            for i in 0..to.height {
                for j in 0..to.width {
                    for lane in (0..TILE).step_by(S::F32_LANES) {
                        let at = (i * from.width + j) * stride * TILE + lane;
                        let slope = slopes.load(simd, (i * to.width + j) * TILE + lane);
                        (Floats::load(simd, dx, at) + slope).store(dx, at);
                    }
                }
            }
        }
    }
}

impl Op for ShortcutGradient {
    fn info(&self) -> &'static OpInfo {
        &BACKWARD
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.dx.planes(), self.dx.shape.pixels() * TILE * 16);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                slopes: [u64; 2], other: u64, dx: u64, planes: u64,
                shortcut: ShortcutArgs, out_channels: u32,
            }
        }
        let args = Args {
            slopes: self.slopes.args(),
            other: self.other.as_ref().map_or(0, |other| other.data.address()),
            dx: self.dx.data.address(),
            planes: self.dx.planes() as u64,
            shortcut: self.shortcut.args()?,
            out_channels: to_u32(self.shortcut.to.channels)?,
        };
        let grid = Grid::covering(self.dx.data.len() / 4);
        // SAFETY: `new` held the tensors to the shortcut's shapes.
        unsafe { gpu.launch("shortcut_backward_vector", grid, args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let other = self.other.as_ref().map(|other| widen(device, &other.data)).transpose()?;
        let mut dx = other.unwrap_or_else(|| vec![0.0; self.dx.data.len()]);
        let slopes = self.slopes.reference(device)?;
        for_each_link(&self.dx, &self.slopes.dy, |to, from| dx[from] += slopes[to]);
        Ok(vec![Expected::new("dx", &self.dx.data, dx, 1e-7)])
    }
}

fn cases() -> Vec<Case> {
    let image = Shape::image;
    // A name, the models, the tiles, x, y, and whether there are a ReLU and another gradient.
    let shapes = [
        ("one", 1, 1, image(1, 1, 1), image(1, 1, 1), false, true),
        ("same", 2, 3, image(3, 5, 7), image(3, 5, 7), true, true),
        ("halved", 3, 2, image(3, 7, 6), image(8, 4, 3), true, true),
        ("alone", 1, 1, image(2, 4, 5), image(4, 2, 3), true, false),
    ];
    let case =
        |(name, models, tiles, from, to, relu, other): (&'static str, _, _, _, _, _, bool)| {
            Case::new(name, move |f| {
                let slopes = Slopes::sample(f, &Tensor::zeros(f.device, models, tiles, to)?, relu)?;
                let other = other.then(|| f.tensor(models, tiles, from)).transpose()?;
                Ok(ShortcutGradient::new(
                    slopes,
                    other,
                    &Tensor::zeros(f.device, models, tiles, from)?,
                ))
            })
            .timed(name == "halved")
        };
    shapes.map(case).into()
}
