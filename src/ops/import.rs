//! Rows from another library's array on the same GPU, whatever its strides.

use itertools::iproduct;

use super::batch::Inputs;
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo =
    OpInfo::new("import", &[&CudaVariant::new("plain", "import_rows", GRID)], cases)
        .only_on_a_gpu();
const GRID: PlanOf<Import> = |op, _| Some(Grid::covering(op.inputs.words.len()));

/// Where the rows, channels, lines and columns of an array lie, in elements. No axis is empty.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub shape: [usize; 4],
    pub strides: [isize; 4],
}

impl Strided {
    /// How many elements lie before the first, and how many it spans.
    pub fn extent(self) -> [usize; 2] {
        let reaches = || {
            self.shape
                .into_iter()
                .zip(self.strides)
                .map(|(len, stride)| (len as isize - 1) * stride)
        };
        [
            reaches().map(|reach| reach.min(0).unsigned_abs()).sum(),
            1 + reaches().map(isize::unsigned_abs).sum::<usize>(),
        ]
    }
}

pub struct Import {
    from: Buffer<f32>,
    layout: Strided,
    pub inputs: Inputs,
    /// It counts the values that are not finite.
    pub faults: Buffer<u32>,
}

impl Import {
    pub fn new(device: &Device, from: Buffer<f32>, layout: Strided) -> Result<Self> {
        assert_eq!(from.len(), layout.extent()[1]);
        let inputs =
            Inputs::zeros::<f32>(device, [layout.shape[0], layout.shape[1..].iter().product()])?;
        Ok(Self { from, layout, inputs, faults: device.zeros(1)? })
    }
}

impl Op for Import {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::new(&[self.inputs.rows, self.inputs.width], 0)
    }

    fn cpu(&self, _: Cpu<'_>) {
        unreachable!("only an array on a GPU is imported")
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let Inputs { words, rows, width, pitch, .. } = &self.inputs;
        let args = args!(abi::import::ImportArgs {
            from: self.from,
            to: words.cast(),
            faults: self.faults,
            first: self.layout.extent()[0],
            strides: self.layout.strides.map(isize::cast_unsigned),
            rows,
            width,
            pitch,
            lines: self.layout.shape[2],
            columns: self.layout.shape[3],
        });
        // SAFETY: `new` held the source to the layout, and made the rows.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let (from, to) = (widen(device, &self.from)?, self.inputs.words.cast::<f32>());
        let (Strided { shape, strides }, mut rows) = (self.layout, widen(device, &to)?);
        let places =
            iproduct!(0..shape[0], 0..shape[1], 0..shape[2], 0..shape[3]).map(<[usize; 4]>::from);
        for (at, place) in places.enumerate() {
            let offset: isize =
                place.into_iter().zip(strides).map(|(at, stride)| at as isize * stride).sum();
            let value = from[self.layout.extent()[0].wrapping_add_signed(offset)];
            rows[at / self.inputs.width * self.inputs.pitch + at % self.inputs.width] = value;
        }
        Ok(vec![Expected::new("rows", &to, rows, 0.0).in_place()])
    }
}

fn cases(&Shapes { batch, .. }: &Shapes) -> Vec<Case> {
    let case = |name: &str, shape, strides| {
        let layout = Strided { shape, strides };
        Case::new(name, move |f| {
            Import::new(f.device, f.uniform(layout.extent()[1], -1.0, 1.0)?, layout)
        })
    };
    let cost = Cost::new(&[batch, Shapes::MNIST], 0, 8 * batch * Shapes::MNIST);
    vec![
        case("by-column", [37, 1, 1, 7], [1, 0, 0, 41]),
        case("channels-last-and-reversed", [3, 2, 5, 7], [-70, 1, 14, -2]),
        case("mnist", [batch, 1, 28, 28], [784, 784, 28, 1]).benchmark(cost),
    ]
}
