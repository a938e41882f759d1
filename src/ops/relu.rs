//! ReLU, alone or followed by 2x2 max pooling: `y = max(0, the pixels of a square)`.
//!
//! On an input of one row the squares are pairs.
//! The gradient goes to the square's first largest pixel, if that is above 0. Pixels beyond the
//! last whole square are dropped. NaN passes through, so that a broken model shows in its loss.

use crate::ops::abi;
use crate::runtime::prelude::*;

/// The forward op, and then the backward one.
pub static RELU: [OpInfo; 2] = [
    OpInfo::new("relu-forward", FORWARD, |shapes| cases(shapes, false, false)),
    OpInfo::new("relu-backward", BACKWARD, |shapes| cases(shapes, false, true)),
];

/// The forward op, and then the backward one.
pub static RELU_POOL: [OpInfo; 2] = [
    OpInfo::new("relu-pool-forward", FORWARD, |shapes| cases(shapes, true, false)),
    OpInfo::new("relu-pool-backward", BACKWARD, |shapes| cases(shapes, true, true)),
];

const FORWARD: Variants = &[&CudaVariant::new("plain", "rectify_forward", |op: &Relu, _| {
    Some(Grid::covering(op.out.data.len()))
})];
const BACKWARD: Variants = &[&CudaVariant::new("plain", "rectify_backward", |op: &Relu, _| {
    let squares =
        op.x.shape.height.div_ceil(op.window_rows()) * op.x.shape.width.div_ceil(op.window);
    Some(Grid::covering(op.x.planes() * squares * TILE))
})];

pub struct Relu {
    window: usize,
    x: Tensor,
    /// Only the backward pass has this.
    dy: Option<Tensor>,
    /// `y`, or `dx`.
    pub out: Tensor,
}

fn window(pool: bool) -> usize {
    1 + usize::from(pool)
}

pub fn output_shape(input: Shape, pool: bool) -> Shape {
    Shape::image(
        input.channels,
        input.height / input.window_rows(window(pool)),
        input.width / window(pool),
    )
}

/// For each output of one row, the indices of the inputs in its square.
pub(super) fn squares(
    shape: Shape,
    pool: bool,
) -> impl Iterator<Item = impl Iterator<Item = usize>> {
    let output = output_shape(shape, pool);
    let (rows, window) = (shape.window_rows(window(pool)), window(pool));
    (0..output.features()).map(move |out| {
        let (c, i, j) =
            (out / output.pixels(), out / output.width % output.height, out % output.width);
        (0..rows * window).map(move |k| {
            (c * shape.height + i * rows + k / window) * shape.width + j * window + k % window
        })
    })
}

/// For each output of one row, the index of the input that it copies, if any is above 0.
pub(super) fn winners(shape: Shape, pool: bool, x: &[f64]) -> impl Iterator<Item = Option<usize>> {
    let larger = |best: Option<usize>, at: usize| {
        if x[at] > best.map_or(0.0, |best| x[best]) { Some(at) } else { best }
    };
    squares(shape, pool).map(move |square| square.fold(None, larger))
}

/// One row, in f64.
pub fn reference(shape: Shape, pool: bool, x: &[f64]) -> Vec<f64> {
    winners(shape, pool, x).map(|winner| winner.map_or(0.0, |at| x[at])).collect()
}

impl Relu {
    fn window_rows(&self) -> usize {
        self.x.shape.window_rows(self.window)
    }

    pub fn forward(device: &Device, x: &Tensor, pool: bool) -> Result<Self> {
        let out = Tensor::zeros(device, x.models, x.tiles, output_shape(x.shape, pool))?;
        Ok(Self { window: window(pool), x: x.clone(), dy: None, out })
    }

    pub fn backward(device: &Device, x: &Tensor, pool: bool, dy: &Tensor) -> Result<Self> {
        let outputs = output_shape(x.shape, pool).features();
        assert_eq!(dy.data.len(), x.models * x.tiles * outputs * TILE);
        let out = x.zeros_like(device)?;
        Ok(Self { window: window(pool), x: x.clone(), dy: Some(dy.clone()), out })
    }

    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn run_planes<S: Simd, const H: usize, const W: usize>(
        &self,
        simd: S,
        planes: Range<usize>,
    ) {
        let Shape { height, width, .. } = self.x.shape;
        let zero = Floats::zero(simd);
        let (x_len, y_len) = (height * width * TILE, height / H * (width / W) * TILE);
        let x = self.x.data.pointer();
        let out = self.out.data.pointer();
        let dy = self.dy.as_ref().map(|dy| dy.data.pointer());
        for plane in planes {
            if dy.is_some() && (height % H != 0 || width % W != 0) {
                // SAFETY: this plane of `dx` belongs to this task.
                unsafe { self.out.data.part_mut(plane * x_len, x_len) }.fill(0.0);
            }
            for i in 0..height / H {
                for j in 0..width / W {
                    for lane in (0..TILE).step_by(S::F32_LANES) {
                        let corner = plane * x_len + (i * H * width + j * W) * TILE + lane;
                        let at = plane * y_len + (i * (width / W) + j) * TILE + lane;
                        let pixel = |k: usize| corner + (k / W * width + k % W) * TILE;
                        // SAFETY: the square and its output lie in this task's planes.
                        unsafe {
                            let (mut best, mut winner) = (zero, zero.like(-1.0));
                            for k in 0..H * W {
                                let value = Floats::read(simd, x.add(pixel(k)));
                                winner = value.above(best).select(zero.like(k as f32), winner);
                                best = value.above(best).select(value, best);
                                if dy.is_none() {
                                    best = value.equals(value).select(best, value);
                                }
                            }
                            let Some(dy) = dy else {
                                best.write(out.add(at));
                                continue;
                            };
                            let grad = Floats::read(simd, dy.add(at));
                            for k in 0..H * W {
                                let won = winner.equals(zero.like(k as f32));
                                won.select(grad, zero).write(out.add(pixel(k)));
                            }
                        }
                    }
                }
            }
        }
    }
}

impl Kernel for Relu {
    /// A task is one channel of one tile.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        // SAFETY: passed on to the caller.
        unsafe {
            match (self.window_rows(), self.window) {
                (1, 1) => self.run_planes::<S, 1, 1>(simd, tasks),
                (1, _) => self.run_planes::<S, 1, 2>(simd, tasks),
                _ => self.run_planes::<S, 2, 2>(simd, tasks),
            }
        }
    }
}

impl Op for Relu {
    fn info(&self) -> &'static OpInfo {
        &(if self.window == 1 { &RELU } else { &RELU_POOL })[usize::from(self.dy.is_some())]
    }

    fn work(&self) -> Work {
        Work::over(&self.x)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        // Counted high, so that even a small tensor is split, and its tiles stay on their cores.
        cpu.launch(self, self.x.planes(), self.x.shape.pixels() * TILE * 16);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::relu::ReluArgs {
            x: self.x,
            dy: self.dy,
            out: self.out,
            planes: self.x.planes(),
            height: self.x.shape.height,
            width: self.x.shape.width,
            window: self.window,
            window_rows: self.window_rows(),
        });
        // SAFETY: the constructors sized `out`, and held `dy` to the output's size.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let x = widen(device, &self.x.data)?;
        let pool = self.window == 2;
        let dy = self.dy.as_ref().map(|dy| widen(device, &dy.data).map(|v| (dy, v))).transpose()?;
        let mut out = vec![0.0; self.out.data.len()];
        for (model, row) in self.x.all_rows() {
            let x: Vec<_> = self.x.row(model, row).map(|at| x[at]).collect();
            for (output, winner) in winners(self.x.shape, pool, &x).enumerate() {
                let Some(input) = winner else { continue };
                let (feature, value) = match &dy {
                    None => (output, x[input]),
                    Some((dy, values)) => (input, values[dy.index(model, row, output)]),
                };
                out[self.out.index(model, row, feature)] = value;
            }
        }
        Ok(vec![Expected::new("out", &self.out.data, out, 0.0)])
    }
}

fn cases(shapes: &Shapes, pool: bool, backward: bool) -> Vec<Case> {
    let case = |name: &'static str, models, tiles, shape| {
        Case::new(name, move |f| {
            let x = f.tensor(models, tiles, shape)?;
            if name.ends_with("ties") {
                f.device.write(&x.data, &f.picks(x.data.len(), &[-1.0, -0.0, 0.0, 0.5, 2.0]))?;
            }
            let dy = f.tensor(models, tiles, output_shape(shape, pool))?;
            match backward {
                false => Relu::forward(f.device, &x, pool),
                true => Relu::backward(f.device, &x, pool, &dy),
            }
        })
    };
    let benchmark = |name, shape: Shape| {
        let floats =
            shape.features() * (1 + usize::from(backward)) + output_shape(shape, pool).features();
        case(name, 1, shapes.tiles(), shape).benchmark(Cost::streaming(shapes.batch, shape, floats))
    };
    let lenet = if pool { Shape::image(6, 24, 24) } else { Shape::flat(120) };
    let mut cases = vec![
        case("smallest", 1, 1, Shape::image(1, window(pool), window(pool))),
        case("primes-with-ties", 3, 2, Shape::image(5, 7, 11)),
        case("one-row-with-ties", 2, 2, Shape::image(3, 1, 11)),
        case("lenet", 1, 4, lenet).tuned(true),
        benchmark(if pool { "lenet-1" } else { "lenet-3" }, lenet),
    ];
    cases.extend(pool.then(|| benchmark("lenet-2", Shape::image(16, 8, 8))));
    cases
}
