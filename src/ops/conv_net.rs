//! A small convolutional net in plain f64, for the references of the fused ops. Every layer is a
//! convolution here: a linear one has a window as large as its input. All but the last have ReLU.
//! The parameters go unit by unit, each with its weights and then its bias.

/// Several times the error that f32 leaves in a layer's outputs.
const MARGIN: f64 = 2e-5;

#[derive(Clone, Copy)]
pub(super) struct Layer {
    channels: usize,
    side: usize,
    window: usize,
    units: usize,
    pool: usize,
}

impl From<(usize, usize, usize, usize, usize)> for Layer {
    fn from((channels, side, window, units, pool): (usize, usize, usize, usize, usize)) -> Self {
        Self { channels, side, window, units, pool }
    }
}

impl Layer {
    /// Where each input of the first position's window lies.
    fn taps(self) -> Vec<usize> {
        let Self { channels, side, window, .. } = self;
        let place =
            |t: usize| (t / window / window * side + t / window % window) * side + t % window;
        (0..channels * window * window).map(place).collect()
    }
}

/// One net on one row.
pub(super) struct Trace {
    layers: Vec<Layer>,
    /// The image, and each layer's outputs.
    values: Vec<Vec<f64>>,
    /// For each output of each layer, the corner of the window that it came from, unless ReLU cut
    /// it.
    corners: Vec<Vec<Option<usize>>>,
    /// How near ReLU or pooling came to deciding otherwise.
    margin: f64,
}

impl Trace {
    pub fn forward(layers: &[Layer], mut parameters: &[f64], image: Vec<f64>) -> Self {
        let mut trace = Self {
            layers: layers.into(),
            values: vec![image],
            corners: Vec::new(),
            margin: f64::INFINITY,
        };
        for (number, layer) in layers.iter().copied().enumerate() {
            let x = &trace.values[number];
            let taps = layer.taps();
            let Layer { side, pool, .. } = layer;
            let len = layer.units * (taps.len() + 1);
            let cells = (side - layer.window + 1) / pool;
            let mut values = Vec::new();
            let mut corners = Vec::new();
            for unit in parameters[..len].chunks(taps.len() + 1) {
                for cell in 0..cells * cells {
                    let mut rivals = Vec::from_iter((0..pool * pool).map(|k| {
                        let y = cell / cells * pool + k / pool;
                        let corner = y * side + cell % cells * pool + k % pool;
                        let terms = taps.iter().zip(unit).map(|(tap, w)| w * x[corner + tap]);
                        (terms.sum::<f64>() + unit[taps.len()], Some(corner))
                    }));
                    if number + 1 < layers.len() {
                        rivals.insert(0, (0.0, None));
                        rivals.sort_by(|a, b| b.0.total_cmp(&a.0));
                        // An exact tie comes from equal windows, as on a blank ground. Every
                        // precision has it too, and takes the first.
                        let leads = rivals.iter().map(|rival| rivals[0].0 - rival.0);
                        trace.margin =
                            leads.filter(|&lead| lead > 0.0).fold(trace.margin, f64::min);
                    }
                    values.push(rivals[0].0);
                    corners.push(rivals[0].1);
                }
            }
            trace.values.push(values);
            trace.corners.push(corners);
            parameters = &parameters[len..];
        }
        trace
    }

    pub fn outputs(&self) -> &[f64] {
        &self.values[self.layers.len()]
    }

    /// Whether rounding could decide where a whole gradient goes.
    pub fn is_near_a_tie(&self) -> bool {
        self.margin <= MARGIN
    }

    /// Adds to `gradient`, given the gradients of the outputs.
    pub fn backward(&self, parameters: &[f64], mut dy: Vec<f64>, gradient: &mut [f64]) {
        let mut end = parameters.len();
        for (number, layer) in self.layers.iter().enumerate().rev() {
            let x = &self.values[number];
            let taps = layer.taps();
            let mut dx = vec![0.0; x.len()];
            let cells = dy.len() / layer.units;
            end -= layer.units * (taps.len() + 1);
            for (out, (grad, corner)) in dy.iter().zip(&self.corners[number]).enumerate() {
                let Some(corner) = corner else { continue };
                let unit = end + out / cells * (taps.len() + 1);
                for (weight, tap) in (unit..).zip(&taps) {
                    gradient[weight] += grad * x[corner + tap];
                    dx[corner + tap] += grad * parameters[weight];
                }
                gradient[unit + taps.len()] += grad;
            }
            dy = dx;
        }
    }
}
