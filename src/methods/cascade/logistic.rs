//! Weighted logistic regression for one gate, by Newton's method.

use super::curvature::DECAY;
use super::lp::{Basis, Factor, dot};
use crate::device::simd::{Floats, Isa, Simd};
use crate::error::Result;
use crate::ops::gram::{CHUNK, Columns, Gram, Run, add_up, nested};
use crate::ops::host::Host;

/// Done when Newton's method promises the mean loss a smaller fall than this.
const TOLERANCE: f64 = 1e-7;
const MOST_STEPS: usize = 50;

struct Point {
    weights: Vec<f64>,
    loss: f64,
    gradient: Vec<f64>,
    curvatures: Vec<Run>,
}

/// What each row of a chunk adds, before its weight. Rounding in f32 is far below the tolerance once it is averaged.
struct Terms {
    /// The score, with the sign at which the row is wrong.
    wrong: [f32; CHUNK],
    loss: [f32; CHUNK],
    /// The probability of the other label.
    miss: [f32; CHUNK],
    curvature: [f32; CHUNK],
}

impl Terms {
    fn new(scores: &Run, gains: &Run) -> Self {
        let wrong =
            std::array::from_fn(|i| (if gains[i] > 0.0 { -scores[i] } else { scores[i] }) as f32);
        Self { wrong, loss: [0.0; CHUNK], miss: [0.0; CHUNK], curvature: [0.0; CHUNK] }
    }
}

impl pulp::WithSimd for &mut Terms {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for at in (0..CHUNK).step_by(S::F32_LANES) {
            Floats::load(simd, &self.wrong, at).decay().store(&mut self.curvature, at);
        }
        for at in (0..CHUNK).step_by(S::F32_LANES) {
            let (z, odds) =
                (Floats::load(simd, &self.wrong, at), Floats::load(simd, &self.curvature, at));
            z.softplus_from(odds).store(&mut self.loss, at);
            z.sigmoid_from(odds).store(&mut self.miss, at);
            (odds / ((odds + 1.0) * (odds + 1.0))).store(&mut self.curvature, at);
        }
    }
}

/// The weights on a gate's block of the basis, whose first column is the constant. `gains` has what going on
/// gains on each row: the sign is the label, and the size the weight. Some are not 0.
pub(super) fn fit(
    host: &Host<'_>,
    basis: &Basis,
    gate: usize,
    gains: &[f64],
    mut start: Vec<f64>,
) -> Result<Vec<f64>> {
    let (Basis { columns, blocks, .. }, order) = (basis, start.len());
    // A branch on each row would often be mispredicted.
    let (mut rows, mut count) = (vec![0; gains.len()], 0);
    for (row, &gain) in gains.iter().enumerate() {
        rows[count] = row;
        count += usize::from(gain != 0.0);
    }
    rows.truncate(count);
    if let Some(sign) =
        [1.0, -1.0].into_iter().find(|sign| gains.iter().all(|gain| sign * gain >= 0.0))
    {
        start.fill(0.0);
        start[0] = sign;
        return Ok(start);
    }
    let parts = Vec::from_iter(rows.chunks(CHUNK));
    let x = Columns::new(host, parts.len(), order, |chunk, runs| {
        let mut first = 0;
        for rows in parts[chunk].chunk_by(|a, b| a / CHUNK == b / CHUNK) {
            let from = columns.chunk(rows[0] / CHUNK);
            for (run, &column) in runs.iter_mut().zip(&blocks[gate]) {
                let from = &from[column];
                run[first..].iter_mut().zip(rows).for_each(|(x, row)| *x = from[row % CHUNK]);
            }
            first += rows.len();
        }
    })?;
    let all = nested(&[order]);
    let scale = rows.iter().map(|&row| gains[row].abs()).sum::<f64>().recip();
    let mut shares = vec![Run::ZERO; parts.len()];
    for (run, rows) in shares.iter_mut().zip(parts) {
        run.iter_mut().zip(rows).for_each(|(share, &row)| *share = gains[row] * scale);
    }
    let isa = Isa::available()[0];
    let at = |weights: Vec<f64>| {
        let parts =
            host.map(shares.iter().enumerate(), CHUNK * (2 * order + 30), |(chunk, gains)| {
                let x = x.chunk(chunk);
                let mut terms = Terms::new(&Run::combine(x, &all[0], &weights), gains);
                isa.dispatch(&mut terms);
                let mut slopes = Run::ZERO;
                let mut curvatures = Run::ZERO;
                for i in 0..CHUNK {
                    slopes[i] = -gains[i] * f64::from(terms.miss[i]);
                    curvatures[i] = gains[i].abs() * f64::from(terms.curvature[i]);
                }
                let loss = Run::sum(|i| gains[i].abs() * f64::from(terms.loss[i]));
                (loss, curvatures, slopes.project(x, &all[0]))
            });
        let loss =
            parts.iter().map(|part| part.0).sum::<f64>() + 0.5 * DECAY * dot(&weights, &weights);
        let curvatures = parts.iter().map(|part| part.1).collect();
        let decay = weights.iter().map(|w| DECAY * w).collect();
        let gradient = add_up(parts.into_iter().map(|part| part.2).chain([decay]));
        Point { weights, loss, gradient, curvatures }
    };

    let gram = Gram::new(&host.context.device, &x, &all)?;
    let mut point = at(start);
    // Old weights may suit new labels worse than none do.
    if point.loss > std::f64::consts::LN_2 {
        point = at(vec![0.0; order]);
    }
    let mut factor = None::<Factor>;
    let mut last_promise = f64::INFINITY;
    for _ in 0..MOST_STEPS {
        // The old matrix serves for as long as it converges fast.
        let newton = |factor: &Factor| factor.solve(point.gradient.clone());
        let is_fast =
            |old: &Vec<f64>| dot(old, &point.gradient) < TOLERANCE.max(0.05 * last_promise);
        let descent = match factor.as_ref().map(newton).filter(is_fast) {
            Some(old) => old,
            None => newton(
                factor.insert(Factor::new(gram.under(host.context, &point.curvatures)?, DECAY)),
            ),
        };
        last_promise = dot(&descent, &point.gradient);
        if last_promise < TOLERANCE {
            break;
        }
        let mut trials = (0..30).map(|halvings| 0.5_f64.powi(halvings)).map(|length| {
            (length, at(point.weights.iter().zip(&descent).map(|(w, d)| w - length * d).collect()))
        });
        match trials.find(|(length, next)| next.loss <= point.loss - 1e-4 * length * last_promise) {
            Some((_, next)) => point = next,
            None => break,
        }
    }
    Ok(point.weights)
}
