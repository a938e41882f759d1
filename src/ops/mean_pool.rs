//! Global mean pooling: `y[c]` is the mean of `x[c]`'s pixels, and each pixel's gradient is
//! `dy[c] / pixels`.

use crate::ops::abi;
use crate::runtime::prelude::*;

/// The forward op, and then the backward one.
pub static MEAN_POOL: [OpInfo; 2] = [
    OpInfo::new("mean-pool-forward", VARIANTS, |shapes| cases(shapes, false)),
    OpInfo::new("mean-pool-backward", VARIANTS, |shapes| cases(shapes, true)),
];
const VARIANTS: Variants = &[&CudaVariant::new("plain", "{op}", |op: &MeanPool, _| {
    Some(Grid::covering(if op.backward { op.x.data.len() } else { op.y.data.len() }))
})];

/// In the backward pass both tensors hold gradients, and `x` is the one written.
pub struct MeanPool {
    backward: bool,
    pub x: Tensor,
    pub y: Tensor,
}

/// One row, in f64.
pub fn reference(shape: Shape, x: &[f64]) -> Vec<f64> {
    x.chunks(shape.pixels()).map(|plane| plane.iter().sum::<f64>() / plane.len() as f64).collect()
}

impl MeanPool {
    pub fn forward(device: &Device, x: &Tensor) -> Result<Self> {
        let y = Tensor::zeros(device, x.models, x.tiles, Shape::flat(x.shape.channels))?;
        Ok(Self { backward: false, x: x.clone(), y })
    }

    pub fn backward(device: &Device, input: Shape, dy: &Tensor) -> Result<Self> {
        assert_eq!(dy.shape, Shape::flat(input.channels));
        let x = Tensor::zeros(device, dy.models, dy.tiles, input)?;
        Ok(Self { backward: true, x, y: dy.clone() })
    }
}

impl TaskKernel for MeanPool {
    /// A task is one channel of one tile.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, _: S, plane: usize) {
        let pixels = self.x.shape.pixels();
        // SAFETY: this plane of both tensors belongs to this task.
        let (x, y) = unsafe {
            let x = self.x.data.part_mut(plane * pixels * TILE, pixels * TILE);
            let y = self.y.data.part_mut(plane * TILE, TILE);
            (x.as_chunks_mut::<TILE>().0, &mut y.as_chunks_mut::<TILE>().0[0])
        };
        if self.backward {
            x.fill(y.map(|grad| grad / pixels as f32));
            return;
        }
        let mut sum = [0.0; TILE];
        for column in x {
            sum.iter_mut().zip(column).for_each(|(sum, value)| *sum += *value);
        }
        *y = sum.map(|sum| sum / pixels as f32);
    }
}

impl Op for MeanPool {
    fn info(&self) -> &'static OpInfo {
        &MEAN_POOL[usize::from(self.backward)]
    }

    fn work(&self) -> Work {
        Work::over(&self.x)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.x.planes(), self.x.shape.pixels() * TILE * 16);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::mean_pool::MeanPoolArgs {
            x: self.x,
            y: self.y,
            planes: self.x.planes(),
            pixels: self.x.shape.pixels(),
        });
        // SAFETY: the constructors gave `y` one column for each plane of `x`.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let mut x = widen(device, &self.x.data)?;
        let mut y = widen(device, &self.y.data)?;
        let shape = self.x.shape;
        for (model, row) in self.x.all_rows() {
            if self.backward {
                for (feature, at) in self.x.row(model, row).enumerate() {
                    let grad = y[self.y.index(model, row, feature / shape.pixels())];
                    x[at] = grad / shape.pixels() as f64;
                }
            } else {
                let x = Vec::from_iter(self.x.row(model, row).map(|at| x[at]));
                let means = self.y.row(model, row).zip(reference(shape, &x));
                means.for_each(|(at, mean)| y[at] = mean);
            }
        }
        Ok(vec![match self.backward {
            false => Expected::new("y", &self.y.data, y, 3e-6),
            true => Expected::new("dx", &self.x.data, x, 3e-7),
        }])
    }
}

fn cases(shapes: &Shapes, backward: bool) -> Vec<Case> {
    let case = |name: &str, models, tiles, shape: Shape| {
        let pooled = Shape::flat(shape.channels);
        Case::new(name, move |f| match backward {
            false => MeanPool::forward(f.device, &f.tensor(models, tiles, shape)?),
            true => MeanPool::backward(f.device, shape, &f.tensor(models, tiles, pooled)?),
        })
    };
    let last = shapes.resnet_stage(3);
    let cost = Cost::streaming(shapes.batch, last, last.features());
    vec![
        case("one", 1, 1, Shape::flat(1)),
        case("primes", 3, 2, Shape::image(5, 7, 11)).tuned(true),
        case("resnet", 1, shapes.tiles(), last).benchmark(cost),
    ]
}
