//! The examples' own variables, a chunk at a time, and their elimination from the Newton system.
//!
//! Let `t[k]` be the savings forgone from gate k on, so that `t[0]` is gamma and `t[K - 1]` is 0.
//! An example then needs one variable and three constraints for each gate:
//!
//! ```text
//! stop   t[k]            >= later[k] (1 - g[k])
//! go     t[k] - t[k + 1] >= pi[k] (1 + g[k])
//! free   t[k] - t[k + 1] >= 0
//! ```
//!
//! This stays bounded where a saving is 0. Its duals are a unit flow, which at each gate leaves by
//! `stop` or passes on by `go` or `free`. The iterates keep the constraints and the flow, so `t`
//! itself is never needed: only the slacks.
//!
//! In a Newton step each constraint is a spring of stiffness dual / slack. Joining the springs in
//! series and in parallel, from the last gate back, takes no subtraction. So the elimination stays
//! exact where stiffnesses differ by twenty powers of ten, as they do near the optimum.

use bytemuck::{Pod, Zeroable};

use crate::ops::gram::{CHUNK, Run, pair};
use crate::ops::host::{fetch_ahead, lines, widely};

const STOP: usize = 0;
const GO: usize = 1;
const FREE: usize = 2;
/// A product of slack and dual counts as centred within this factor of its target.
const BAND: f64 = 10.0;
/// Each loop over a chunk prefetches so many cache lines of the next chunk.
const AHEAD: usize = 64;

/// One gate's variables, or a step in them.
#[derive(Clone)]
struct Point {
    g: Run,
    slack: [Run; 3],
    dual: [Run; 3],
}

const ORIGIN: Point = Point { g: Run::ZERO, slack: [Run::ZERO; 3], dual: [Run::ZERO; 3] };

#[derive(Clone)]
struct Link {
    pi: Run,
    later: Run,
    now: Point,
    step: Point,
}

/// A link's springs, joined. Working them out anew costs less than fetching them from memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Springs {
    /// The shares of `stop` and of the rest of the chain in the stiffness that holds `t[k]`.
    stop_share: Run,
    rest_share: Run,
    /// The shares of `go` and `free` in their joint stiffness.
    go_share: Run,
    free_share: Run,
    /// These are the stiffnesses in series: of `stop` with the rest of the chain, and of `go` with
    /// `free`.
    outer: Run,
    inner: Run,
}

/// What a solve adds to the step. Each changes the products of slack and dual.
#[derive(Clone, Copy)]
pub(super) enum Aim {
    /// The predictor starts from no step at all, and takes every product to 0.
    Predict,
    /// Mehrotra's corrector takes them to `mu` instead, and undoes the step's own second-order
    /// term.
    Correct { mu: f64 },
    /// Gondzio's corrector brings near `mu` the products that steps of these lengths would leave
    /// far from it.
    Centre { mu: f64, primal: f64, dual: f64 },
}

/// What limits a step, and what it does to the sum of products.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    /// The largest relative fall of a slack, and of a dual.
    falls: [f64; 2],
    /// The terms in the primal length, in the dual length, and in both.
    pub terms: [f64; 3],
}

impl Reach {
    #[inline(always)]
    pub fn join(mut self, other: Self) -> Self {
        self.falls.iter_mut().zip(other.falls).for_each(|(a, b)| *a = larger(*a, b));
        self.terms.iter_mut().zip(other.terms).for_each(|(a, b)| *a += b);
        self
    }

    /// Returns the primal and dual lengths that go this share of the way to the boundary, or else
    /// 1.
    pub fn lengths(self, share: f64) -> [f64; 2] {
        self.falls.map(|fall| share / larger(fall, share))
    }
}

/// The sums over examples that tell how near the optimum is.
pub(super) struct Totals {
    pub objective: f64,
    pub dual_objective: f64,
    /// The sum of slack times dual over all constraints.
    pub products: f64,
}

/// Unlike `f64::max`, it is one vector instruction.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// One chunk of examples: a link for each gate.
pub(super) struct Chain(Vec<Link>);

impl Chain {
    /// Starts at `g = 0`, near the central path's point for `mu`. `savings` is `[row][stage]`. The
    /// rows that it lacks save nothing, and so change nothing.
    pub fn new(savings: &[f64], stages: usize, mu: f64) -> Self {
        let blank = Link { pi: Run::ZERO, later: Run::ZERO, now: ORIGIN, step: ORIGIN };
        let mut links = vec![blank; stages - 1];
        let mut flow = 1.0;
        for (k, link) in links.iter_mut().enumerate() {
            let stopped = flow / (3 * (stages - 1 - k)) as f64;
            flow -= stopped;
            link.now.dual = [stopped, flow / 2.0, flow / 2.0].map(Run::all);
        }
        for i in 0..CHUNK {
            let row = savings.get(i * stages..(i + 1) * stages);
            let mut t = 0.0;
            let mut later = 0.0;
            for (k, link) in links.iter_mut().enumerate().rev() {
                let (pi, next) = row.map_or((0.0, 0.0), |row| (row[k], row[k + 1]));
                later += next;
                let rise = larger(pi, later - t) + mu / link.now.dual[GO][i];
                t += rise;
                (link.pi[i], link.later[i]) = (pi, later);
                for (slack, value) in link.now.slack.iter_mut().zip([t - later, rise - pi, rise]) {
                    slack[i] = value;
                }
            }
        }
        Self(links)
    }

    pub fn lines(&self) -> std::ops::Range<usize> {
        lines(&self.0)
    }

    /// Takes the step, with these primal and dual lengths.
    pub fn advance(&mut self, primal: f64, dual: f64) -> Totals {
        let mut t = Run::ZERO;
        let mut bound = 0.0;
        let mut products = 0.0;
        widely(
            #[inline(always)]
            || {
                for Link { pi, later, now, step } in self.0.iter_mut().rev() {
                    for c in 0..3 {
                        fetch_ahead(AHEAD);
                        for i in 0..CHUNK {
                            now.slack[c][i] += primal * step.slack[c][i];
                            now.dual[c][i] += dual * step.dual[c][i];
                        }
                        products += Run::sum(|i| now.slack[c][i] * now.dual[c][i]);
                    }
                    fetch_ahead(AHEAD);
                    for i in 0..CHUNK {
                        now.g[i] += primal * step.g[i];
                        let going = t[i] + larger(0.0, pi[i] * (1.0 + now.g[i]));
                        t[i] = larger(later[i] * (1.0 - now.g[i]), going);
                    }
                    bound += Run::sum(|i| later[i] * now.dual[STOP][i] + pi[i] * now.dual[GO][i]);
                }
            },
        );
        Totals { objective: Run::sum(|i| t[i]), dual_objective: bound, products }
    }

    /// Returns each row's pull on each gate's score, now or after the whole step. At the optimum
    /// these are orthogonal to the gate's features.
    pub fn forces(&self, stepped: bool) -> Vec<Run> {
        let mut forces = vec![Run::ZERO; self.0.len()];
        for (force, Link { pi, later, now, step }) in forces.iter_mut().zip(&self.0) {
            fetch_ahead(AHEAD);
            for i in 0..CHUNK {
                let dual = |c: usize| now.dual[c][i] + if stepped { step.dual[c][i] } else { 0.0 };
                force[i] = later[i] * dual(STOP) - pi[i] * dual(GO);
            }
        }
        forces
    }

    fn springs(&self) -> Vec<Springs> {
        // `yields` is how far the chain behind a gate yields to a unit force.
        let mut all = vec![Springs::zeroed(); self.0.len()];
        let mut yields = Run::ZERO;
        widely(
            #[inline(always)]
            || {
                for (out, Link { now, .. }) in all.iter_mut().zip(&self.0).rev() {
                    fetch_ahead(AHEAD);
                    for i in 0..CHUNK {
                        let stiffness = |c: usize| now.dual[c][i] / now.slack[c][i];
                        let (stop, go, free) = (stiffness(STOP), stiffness(GO), stiffness(FREE));
                        let joint = 1.0 / (go + free);
                        let rest = 1.0 / (joint + yields[i]);
                        yields[i] = 1.0 / (stop + rest);
                        out.stop_share[i] = stop * yields[i];
                        out.rest_share[i] = rest * yields[i];
                        (out.go_share[i], out.free_share[i]) = (go * joint, free * joint);
                        out.outer[i] = stop * out.rest_share[i];
                        out.inner[i] = go * out.free_share[i];
                    }
                }
            },
        );
        all
    }

    /// Writes the stiffness that is left between each pair of gates' scores.
    pub fn eliminate(&self, weights: &mut [Run]) {
        weights.fill(Run::ZERO);
        // `moves` is how each score moves the end of the chain behind a gate.
        let mut moves = vec![Run::ZERO; self.0.len()];
        for (k, (Link { pi, later, .. }, at)) in
            self.0.iter().zip(&self.springs()).enumerate().rev()
        {
            let moved = &mut moves[k];
            let diagonal = &mut weights[pair(k, k)];
            fetch_ahead(AHEAD);
            for i in 0..CHUNK {
                moved[i] = later[i] + at.go_share[i] * pi[i];
                diagonal[i] += at.inner[i] * pi[i] * pi[i];
            }
            for (far, b) in moves.iter().enumerate().skip(k) {
                for (near, a) in moves[..=far].iter().enumerate().skip(k) {
                    let out = &mut weights[pair(near, far)];
                    fetch_ahead(AHEAD);
                    for i in 0..CHUNK {
                        out[i] += at.outer[i] * a[i] * b[i];
                    }
                }
            }
            let moved = &mut moves[k];
            fetch_ahead(AHEAD);
            for i in 0..CHUNK {
                moved[i] = at.rest_share[i] * at.go_share[i] * pi[i] - at.stop_share[i] * later[i];
            }
            for moved in &mut moves[k + 1..] {
                moved.iter_mut().zip(at.rest_share.iter()).for_each(|(moved, by)| *moved *= by);
            }
        }
    }

    /// Does the first half of a solve: adds to the step what the aim asks for while the scores
    /// stay.
    pub fn aim(&mut self, aim: Aim) {
        let mut stretches = vec![[Run::ZERO; 3]; self.0.len()];
        widely(
            #[inline(always)]
            || {
                for (Link { now, step, .. }, stretch) in self.0.iter_mut().zip(&mut stretches) {
                    if let Aim::Predict = aim {
                        *step = ORIGIN;
                    }
                    for (c, out) in stretch.iter_mut().enumerate() {
                        let (s, z) = (&now.slack[c], &now.dual[c]);
                        let (ds, dz) = (&mut step.slack[c], &step.dual[c]);
                        fetch_ahead(AHEAD);
                        for i in 0..CHUNK {
                            out[i] = match aim {
                                Aim::Predict => -s[i],
                                Aim::Correct { mu } => (mu - ds[i] * dz[i]) / z[i],
                                Aim::Centre { mu, primal, dual } => {
                                    let product = (s[i] + primal * ds[i]) * (z[i] + dual * dz[i]);
                                    let raise = larger(mu / BAND - product, 0.0);
                                    let lower = larger(product - mu * BAND, 0.0);
                                    (raise + larger(-lower, -mu * BAND)) / z[i]
                                }
                            };
                            ds[i] += out[i];
                        }
                    }
                }
            },
        );
        self.settle(&mut stretches);
    }

    /// Does the second half of a solve: adds what this change in each gate's scores brings.
    pub fn follow(&mut self, scores: &[Run]) -> Reach {
        let mut stretches = vec![[Run::ZERO; 3]; self.0.len()];
        for ((link, [stop, go, _]), dg) in self.0.iter_mut().zip(&mut stretches).zip(scores) {
            fetch_ahead(AHEAD);
            for i in 0..CHUNK {
                link.step.g[i] += dg[i];
                (stop[i], go[i]) = (-link.later[i] * dg[i], link.pi[i] * dg[i]);
            }
        }
        self.settle(&mut stretches);
        let mut reach = Reach::default();
        widely(
            #[inline(always)]
            || {
                for Link { now, step, .. } in &self.0 {
                    for c in 0..3 {
                        let (s, z) = (&now.slack[c], &now.dual[c]);
                        let (ds, dz) = (&step.slack[c], &step.dual[c]);
                        fetch_ahead(AHEAD);
                        reach = reach.join(Reach {
                            falls: [
                                Run::fold(|i| -ds[i] / s[i], larger),
                                Run::fold(|i| -dz[i] / z[i], larger),
                            ],
                            terms: [
                                Run::sum(|i| ds[i] * z[i]),
                                Run::sum(|i| s[i] * dz[i]),
                                Run::sum(|i| ds[i] * dz[i]),
                            ],
                        });
                    }
                }
            },
        );
        reach
    }

    /// Lets the chain settle after each spring is stretched so much, and adds that to the step.
    /// The stretches serve as scratch, and end as the changes in the duals.
    fn settle(&mut self, stretches: &mut [[Run; 3]]) {
        let springs = self.springs();
        let mut end = Run::ZERO;
        let mut flow = Run::ZERO;
        widely(
            #[inline(always)]
            || {
                for (at, [stop, go, free]) in springs.iter().zip(&mut *stretches).rev() {
                    fetch_ahead(AHEAD);
                    for i in 0..CHUNK {
                        let rest = at.go_share[i] * go[i] + at.free_share[i] * free[i] + end[i];
                        end[i] = at.stop_share[i] * stop[i] + at.rest_share[i] * rest;
                        stop[i] = at.outer[i] * (stop[i] - rest);
                        go[i] = at.inner[i] * (go[i] - free[i]);
                    }
                }
                for ((link, at), changes) in self.0.iter_mut().zip(&springs).zip(stretches) {
                    let [stop, go, free] = changes;
                    fetch_ahead(AHEAD);
                    for i in 0..CHUNK {
                        let (outer, inner) = (stop[i], go[i]);
                        stop[i] = at.stop_share[i] * flow[i] + outer;
                        flow[i] = at.rest_share[i] * flow[i] - outer;
                        go[i] = at.go_share[i] * flow[i] + inner;
                        free[i] = at.free_share[i] * flow[i] - inner;
                    }
                    for (c, dz) in changes.iter().enumerate() {
                        fetch_ahead(AHEAD);
                        for i in 0..CHUNK {
                            link.step.dual[c][i] += dz[i];
                            link.step.slack[c][i] -=
                                dz[i] * link.now.slack[c][i] / link.now.dual[c][i];
                        }
                    }
                }
            },
        );
    }
}
