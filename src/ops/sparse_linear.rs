//! A first linear layer on sparse rows, and its weights' gradient. The weights are `[input][output]`, so that
//! an entry's lie side by side.
//!
//! ```text
//! y[r][o] = bias[o] + sum over row r's entries (i, x) of x weights[i][o]
//! ```

use itertools::{Itertools, iproduct};

use super::batch::{Batch, Inputs, Sample, SparseInputs};
use super::gemm::Parameters;
use crate::ops::abi::sparse_linear::{
    SPARSE_INPUTS, SPARSE_THREADS, SparseEntry, SparseLinearArgs,
};
use crate::runtime::prelude::*;

pub static FORWARD: OpInfo = OpInfo::new(
    "sparse-linear",
    &[&CudaVariant::new("plain", "sparse_linear", |op: &SparseLinear, _| {
        Some(Grid::covering(op.y.data.len()))
    })],
    |shapes| cases(shapes, false),
);
pub static WEIGHT_GRADIENT: OpInfo = OpInfo::new(
    "sparse-linear-weight-gradient",
    &[&CudaVariant::new("plain", "sparse_linear_weight_gradient", |op: &SparseLinear, _| {
        Some(Grid::blocks(op.y.models * op.inputs.div_ceil(SPARSE_INPUTS), SPARSE_THREADS as _))
    })],
    |shapes| cases(shapes, true),
);

/// In the backward pass `parameters` and `y` hold gradients, and `parameters` is the one written.
pub struct SparseLinear {
    rows: SparseInputs,
    inputs: usize,
    batch: Batch,
    parameters: Parameters,
    pub y: Tensor,
    backward: bool,
}

impl SparseLinear {
    pub fn forward(
        device: &Device,
        inputs: &Inputs,
        batch: &Batch,
        parameters: &Parameters,
        outputs: usize,
    ) -> Result<Self> {
        let y = Tensor::zeros(
            device,
            parameters.bias.len() / outputs,
            batch.tiles(),
            Shape::flat(outputs),
        )?;
        Ok(Self { backward: false, ..Self::backward(inputs, batch, parameters, &y) })
    }

    pub fn backward(inputs: &Inputs, batch: &Batch, gradients: &Parameters, dy: &Tensor) -> Self {
        let rows = inputs.sparse.clone().expect("a sparse layer is given sparse rows");
        let Parameters { weights, bias } = gradients;
        assert!(batch.samples.row_bound <= inputs.rows && dy.tiles == batch.tiles());
        assert!(
            bias.len() == dy.models * dy.shape.features()
                && weights.len() == bias.len() * inputs.width
        );
        assert!(dy.models.is_multiple_of(batch.samples.groups));
        assert_disjoint(&[weights, bias, &dy.data], &[]);
        Self {
            rows,
            inputs: inputs.width,
            batch: batch.clone(),
            parameters: gradients.clone(),
            y: dy.clone(),
            backward: true,
        }
    }

    fn outputs(&self) -> usize {
        self.y.shape.features()
    }

    /// # Safety
    /// Nothing writes to the rows.
    #[inline(always)]
    unsafe fn entries(&self, sample: &Sample) -> &[SparseEntry] {
        // SAFETY: passed on to the caller.
        let (ends, entries) =
            unsafe { (self.rows.starts.part(sample.row as usize, 2), self.rows.entries.all()) };
        &entries[ends[0] as usize..ends[1] as usize]
    }

    /// # Safety
    /// Only this thread touches this tile of `y`, and nothing else is written.
    #[inline(always)]
    unsafe fn forward_tile<S: Simd>(&self, simd: S, task: usize, sums: &mut [f32]) {
        let (outputs, model) = (self.outputs(), task / self.y.tiles);
        // SAFETY: passed on to the caller.
        unsafe {
            let samples = &self.batch.of_model(model, self.y.models)[task % self.y.tiles * TILE..];
            let weights =
                self.parameters.weights.part(model * self.inputs * outputs, self.inputs * outputs);
            let tile = self.y.data.part_mut(task * outputs * TILE, outputs * TILE);
            for lane in 0..TILE {
                sums.copy_from_slice(self.parameters.bias.part(model * outputs, outputs));
                for entry in samples.get(lane).map_or(&[][..], |sample| self.entries(sample)) {
                    add_scaled(
                        simd,
                        sums,
                        entry.value,
                        &weights[entry.column as usize * outputs..],
                    );
                }
                tile[lane..].iter_mut().step_by(TILE).zip(&*sums).for_each(|(y, &sum)| *y = sum);
            }
        }
    }

    /// # Safety
    /// Only this thread touches these inputs' gradients, and with the first of them the biases'.
    #[inline(always)]
    unsafe fn gradients<S: Simd>(
        &self,
        simd: S,
        model: usize,
        inputs: Range<usize>,
        dy: &mut [f32],
    ) {
        let outputs = self.outputs();
        // SAFETY: passed on to the caller.
        unsafe {
            let first = (model * self.inputs + inputs.start) * outputs;
            let weights = self.parameters.weights.part_mut(first, inputs.len() * outputs);
            let bias = self
                .parameters
                .bias
                .part_mut(model * outputs, if inputs.start == 0 { outputs } else { 0 });
            weights.fill(0.0);
            bias.fill(0.0);
            for (row, sample) in self.batch.of_model(model, self.y.models).iter().enumerate() {
                let lanes = self.y.data.all()[self.y.index(model, row, 0)..].iter().step_by(TILE);
                dy.iter_mut().zip(lanes).for_each(|(dy, &lane)| *dy = lane);
                add_scaled(simd, bias, 1.0, dy);
                for entry in self.entries(sample) {
                    if inputs.contains(&(entry.column as usize)) {
                        let line = &mut weights[(entry.column as usize - inputs.start) * outputs..]
                            [..outputs];
                        add_scaled(simd, line, entry.value, dy);
                    }
                }
            }
        }
    }
}

/// `sums += factor * terms`
#[inline(always)]
fn add_scaled<S: Simd>(simd: S, sums: &mut [f32], factor: f32, terms: &[f32]) {
    let whole = sums.len() - sums.len() % S::F32_LANES;
    for at in (0..whole).step_by(S::F32_LANES) {
        Floats::load(simd, terms, at)
            .mul_add(Floats::splat(simd, factor), Floats::load(simd, sums, at))
            .store(sums, at);
    }
    sums[whole..].iter_mut().zip(&terms[whole..]).for_each(|(sum, term)| *sum += factor * term);
}

impl Kernel for SparseLinear {
    /// A task is one tile of a model's rows or, in the backward pass, one of its inputs.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, mut tasks: Range<usize>) {
        let line = &mut vec![0.0; self.outputs()];
        while !tasks.is_empty() {
            let (model, first) = (tasks.start / self.inputs, tasks.start % self.inputs);
            let count = if self.backward { tasks.len().min(self.inputs - first) } else { 1 };
            // SAFETY: these tiles or inputs belong to these tasks.
            unsafe {
                match self.backward {
                    true => self.gradients(simd, model, first..first + count, line),
                    false => self.forward_tile(simd, tasks.start, line),
                }
            }
            tasks.start += count;
        }
    }
}

impl Op for SparseLinear {
    fn info(&self) -> &'static OpInfo {
        if self.backward { &WEIGHT_GRADIENT } else { &FORWARD }
    }

    fn work(&self) -> Work {
        Work::new(&[self.y.models, self.batch.rows, self.inputs, self.outputs()], 0)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        let each = self.rows.entries.len() / self.rows.starts.len() + 8;
        match self.backward {
            true => cpu.launch(self, self.y.models * self.inputs, 4 * self.outputs()),
            false => cpu.launch(self, self.y.models * self.y.tiles, TILE * each * self.outputs()),
        }
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(SparseLinearArgs {
            batch: self.batch.args(),
            starts: self.rows.starts,
            entries: self.rows.entries,
            weights: self.parameters.weights,
            bias: self.parameters.bias,
            y: self.y,
            models: self.y.models,
            inputs: self.inputs,
            outputs: self.outputs(),
        });
        // SAFETY: `backward` held the sizes to each other, and `Inputs::sparse` the entries to the width.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let Parameters { weights, bias } = &self.parameters;
        let (x, outputs) = (self.rows.widen(device, self.inputs)?, self.outputs());
        let [w, b, dy] =
            [widen(device, weights)?, widen(device, bias)?, widen(device, &self.y.data)?];
        let [mut dw, mut db, mut y] = [&w, &b, &dy].map(|like| vec![0.0; like.len()]);
        let samples = self.batch.read(device, self.y.models)?;
        for ((model, row), output) in iproduct!(self.y.all_rows().collect_vec(), 0..outputs) {
            let (at, unit) = (self.y.index(model, row, output), model * outputs + output);
            y[at] = b[unit];
            let Some(sample) = samples[model].get(row) else { continue };
            db[unit] += dy[at];
            for (input, x) in x[sample.row as usize].iter().enumerate().filter(|(_, x)| **x != 0.0)
            {
                let weight = (model * self.inputs + input) * outputs + output;
                y[at] += x * w[weight];
                dw[weight] += x * dy[at];
            }
        }
        Ok(match self.backward {
            true => vec![
                Expected::new("dweights", weights, dw, 1e-5),
                Expected::new("dbias", bias, db, 1e-5),
            ],
            false => vec![Expected::new("y", &self.y.data, y, 1e-5)],
        })
    }
}

fn cases(&Shapes { batch, .. }: &Shapes, backward: bool) -> Vec<Case> {
    let case = |name: &str,
                [groups, models, size, rows]: [usize; 4],
                [inputs, outputs, most]: [usize; 3]| {
        Case::new(name, move |f| {
            let (x, batch) =
                (f.sparse_inputs(size + rows, inputs, most)?, f.batch(groups, size, rows, 2)?);
            let [weights, bias] =
                [inputs, 1].map(|count| f.uniform(models * count * outputs, -1.0, 1.0));
            let parameters = Parameters { weights: weights?, bias: bias? };
            if !backward {
                return SparseLinear::forward(f.device, &x, &batch, &parameters, outputs);
            }
            Ok(SparseLinear::backward(
                &x,
                &batch,
                &parameters,
                &f.tensor(models, batch.tiles(), Shape::flat(outputs))?,
            ))
        })
    };
    let [inputs, outputs, most] = [512, 77, 24];
    let floats = batch * outputs + if backward { inputs } else { batch * most / 2 } * outputs;
    vec![
        case("one", [1, 1, 1, 1], [1, 1, 1]),
        case("primes", [2, 6, 41, 37], [53, 19, 11]),
        case("long-and-wide", [1, 1, 131, 131], [17, 137, 17]),
        case("words", [1, 1, batch, batch], [inputs, outputs, most]).benchmark(Cost::new(
            &[batch, inputs, outputs],
            batch * most * outputs,
            4 * floats,
        )),
    ]
}
