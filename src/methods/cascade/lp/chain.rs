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

use super::lanes::{LANES, Lanes};
use crate::device::simd::prefetch;
use crate::ops::gram::{CHUNK, Run, pair};
use crate::ops::host::widely;

const STOP: usize = 0;
const GO: usize = 1;
const FREE: usize = 2;
/// A product of slack and dual counts as centred within this factor of its target.
const BAND: f64 = 10.0;
/// A pass prefetches this many links ahead.
const AHEAD: usize = 6;

/// One gate's variables, or a step in them.
#[derive(Clone, Default)]
struct Point {
    g: Lanes,
    slack: [Lanes; 3],
    dual: [Lanes; 3],
}

/// One gate, for the rows in the lanes.
#[derive(Clone, Default)]
struct Link {
    pi: Lanes,
    later: Lanes,
    now: Point,
    step: Point,
}

/// A link's springs, joined. Working them out anew costs less than fetching them from memory.
#[derive(Clone, Copy, Default)]
struct Springs {
    /// The shares of `stop` and of the rest of the chain in the stiffness that holds `t[k]`.
    stop_share: Lanes,
    rest_share: Lanes,
    /// The shares of `go` and `free` in their joint stiffness.
    go_share: Lanes,
    free_share: Lanes,
    /// These are the stiffnesses in series: of `stop` with the rest of the chain, and of `go` with
    /// `free`.
    outer: Lanes,
    inner: Lanes,
}

impl Springs {
    /// `yields` is how far the chain behind a gate yields to a unit force, and then takes this gate in.
    #[inline(always)]
    fn new(Point { slack: s, dual: z, .. }: &Point, yields: &mut Lanes) -> Self {
        let (go, free) = (z[GO] * s[FREE], z[FREE] * s[GO]);
        let per_joint = Lanes::ONE / (go + free);
        let rest = s[GO] * s[FREE] * per_joint + *yields;
        let per_whole = Lanes::ONE / (z[STOP] * rest + s[STOP]);
        let (outer, rest_share) = (z[STOP] * per_whole, s[STOP] * per_whole);
        *yields = rest * rest_share;
        Self {
            stop_share: outer * rest,
            rest_share,
            go_share: go * per_joint,
            free_share: free * per_joint,
            outer,
            inner: z[GO] * z[FREE] * per_joint,
        }
    }
}

/// What a solve keeps of a link, between its walk back along the chain and its walk forward.
#[derive(Clone, Copy, Default)]
struct Held {
    springs: Springs,
    per_dual: [Lanes; 3],
    /// The forces in the outer and the inner spring.
    outer: Lanes,
    inner: Lanes,
    /// How the gate's score moves the end of the chain behind an earlier gate.
    moves: Lanes,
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
    pub fn join(mut self, other: Self) -> Self {
        self.falls.iter_mut().zip(other.falls).for_each(|(a, b)| *a = a.max(b));
        self.terms.iter_mut().zip(other.terms).for_each(|(a, b)| *a += b);
        self
    }

    /// Returns the primal and dual lengths that go this share of the way to the boundary, or else
    /// 1.
    pub fn lengths(self, share: f64) -> [f64; 2] {
        self.falls.map(|fall| share / fall.max(share))
    }
}

/// The sums over examples that tell how near the optimum is.
pub(super) struct Totals {
    pub objective: f64,
    pub dual_objective: f64,
    /// The sum of slack times dual over all constraints.
    pub products: f64,
}

impl Link {
    /// The rows' pull on the gate's score, from these duals. At the optimum it is orthogonal to the
    /// gate's features.
    #[inline(always)]
    fn force(&self, stop: Lanes, go: Lanes) -> Lanes {
        self.later * stop - self.pi * go
    }

    /// Adds to the slacks' step what the aim asks for, and returns that.
    #[inline(always)]
    fn aim(&mut self, aim: Aim, per_dual: &[Lanes; 3]) -> [Lanes; 3] {
        let Self { now, step, .. } = self;
        if let Aim::Predict = aim {
            *step = Point::default();
        }
        let mut stretches = [Lanes::ZERO; 3];
        for (c, stretch) in stretches.iter_mut().enumerate() {
            let (s, z, ds, dz) = (now.slack[c], now.dual[c], step.slack[c], step.dual[c]);
            *stretch = match aim {
                Aim::Predict => Lanes::ZERO - s,
                Aim::Correct { mu } => (Lanes::all(mu) - ds * dz) * per_dual[c],
                Aim::Centre { mu, primal, dual } => {
                    let product = (s + Lanes::all(primal) * ds) * (z + Lanes::all(dual) * dz);
                    let raise = (Lanes::all(mu / BAND) - product).max(Lanes::ZERO);
                    let lower = (product - Lanes::all(mu * BAND)).max(Lanes::ZERO);
                    (raise + (Lanes::ZERO - lower).max(Lanes::all(-mu * BAND))) * per_dual[c]
                }
            };
            step.slack[c] = ds + *stretch;
        }
        stretches
    }
}

/// Lets a chain settle after each link's springs are stretched, and adds that to the step. Both
/// closures take a gate's number and its link, and must be `#[inline(always)]`.
#[inline(always)]
fn settle(
    links: &mut [Link],
    held: &mut [Held],
    mut stretch: impl FnMut(usize, &mut Link, &[Lanes; 3]) -> [Lanes; 3],
    mut settled: impl FnMut(usize, &Link, &[Lanes; 3]),
) {
    let [mut yields, mut end, mut flow] = [Lanes::ZERO; 3];
    for (k, (link, held)) in links.iter_mut().zip(&mut *held).enumerate().rev() {
        let at = Springs::new(&link.now, &mut yields);
        held.per_dual = Lanes::reciprocals(link.now.dual);
        let [stop, go, free] = stretch(k, link, &held.per_dual);
        let rest = at.go_share * go + at.free_share * free + end;
        end = at.stop_share * stop + at.rest_share * rest;
        (held.springs, held.outer, held.inner) =
            (at, at.outer * (stop - rest), at.inner * (go - free));
    }
    for (k, (link, Held { springs: at, per_dual, outer, inner, .. })) in
        links.iter_mut().zip(&*held).enumerate()
    {
        let stop = at.stop_share * flow + *outer;
        flow = at.rest_share * flow - *outer;
        let changes = [stop, at.go_share * flow + *inner, at.free_share * flow - *inner];
        for (c, &dz) in changes.iter().enumerate() {
            link.step.dual[c] += dz;
            link.step.slack[c] = link.step.slack[c] - dz * link.now.slack[c] * per_dual[c];
        }
        settled(k, link, per_dual);
    }
}

/// Does the first half of a solve for the rows at this place in the runs, and writes their forces
/// after the whole step.
#[inline(always)]
fn take_aim(links: &mut [Link], held: &mut [Held], aim: Aim, forces: &mut [Run], place: usize) {
    settle(
        links,
        held,
        #[inline(always)]
        |_, link, per_dual| link.aim(aim, per_dual),
        #[inline(always)]
        |k, link @ Link { now, step, .. }, _| {
            Lanes::of_mut(&mut forces[k])[place] =
                link.force(now.dual[STOP] + step.dual[STOP], now.dual[GO] + step.dual[GO]);
        },
    );
}

/// Writes the stiffness that is left between each pair of gates' scores, for links that have just
/// settled.
#[inline(always)]
fn eliminate(links: &[Link], held: &mut [Held], weights: &mut [Run], place: usize) {
    for (k, &Link { pi, later, .. }) in links.iter().enumerate().rev() {
        let at = held[k].springs;
        let moved = later + at.go_share * pi;
        Lanes::of_mut(&mut weights[pair(k, k)])[place] =
            at.inner * pi * pi + at.outer * moved * moved;
        for far in (k + 1..links.len()).rev() {
            let pull = at.outer * held[far].moves;
            Lanes::of_mut(&mut weights[pair(k, far)])[place] = pull * moved;
            for near in k + 1..=far {
                Lanes::of_mut(&mut weights[pair(near, far)])[place] += pull * held[near].moves;
            }
            held[far].moves = held[far].moves * at.rest_share;
        }
        held[k].moves = at.rest_share * at.go_share * pi - at.stop_share * later;
    }
}

/// One chunk of examples.
pub(super) struct Chain {
    /// `[rows in the lanes][gate]`, so that a pass reads them in their order.
    links: Vec<Link>,
    held: Vec<Held>,
}

impl Chain {
    /// Starts at `g = 0`, near the central path's point for `mu`. `savings` is `[row][stage]`. The
    /// rows that it lacks save nothing, and so change nothing.
    pub fn new(savings: &[f64], stages: usize, mu: f64) -> Self {
        let mut flow = 1.0;
        let link = |k: usize| {
            let stopped = flow / (3 * (stages - 1 - k)) as f64;
            flow -= stopped;
            let dual = [stopped, flow / 2.0, flow / 2.0].map(Lanes::all);
            Link { now: Point { dual, ..Point::default() }, ..Link::default() }
        };
        let blank = Vec::from_iter((0..stages - 1).map(link));
        let mut links = Vec::with_capacity(CHUNK / LANES * blank.len());
        for first in (0..CHUNK).step_by(LANES) {
            links.extend_from_slice(&blank);
            let [mut t, mut later] = [Lanes::ZERO; 2];
            for (k, link) in (0..stages - 1).rev().zip(links.iter_mut().rev()) {
                let saving = |k: usize| {
                    let of_lane = |lane| savings.get((first + lane) * stages + k).copied();
                    Lanes(std::array::from_fn(|lane| of_lane(lane).unwrap_or(0.0)))
                };
                let pi = saving(k);
                later += saving(k + 1);
                let rise = pi.max(later - t) + Lanes::all(mu) / link.now.dual[GO];
                t += rise;
                (link.pi, link.later, link.now.slack) = (pi, later, [t - later, rise - pi, rise]);
            }
        }
        Self { links, held: vec![Held::default(); stages - 1] }
    }

    /// Gives `visit`, which must be `#[inline(always)]`, each vector of rows with its place in a run.
    #[inline(always)]
    fn each(&mut self, mut visit: impl FnMut(usize, &mut [Link], &mut [Held])) {
        for (place, links) in self.links.chunks_exact_mut(self.held.len()).enumerate() {
            // The walk back along a chain hides from the processor what comes next.
            let ahead = links.as_ptr().wrapping_add(AHEAD).cast::<u8>();
            (0..size_of_val(links)).step_by(64).for_each(|at| prefetch(ahead.wrapping_add(at)));
            visit(place, links, &mut self.held);
        }
    }

    /// Takes the step with these primal and dual lengths, and starts on the next: it writes the
    /// stiffness between the gates' scores, and the predictor's forces on them.
    pub fn advance(
        &mut self,
        lengths: [f64; 2],
        stiffness: &mut [Run],
        forces: &mut [Run],
    ) -> Totals {
        let [primal, dual] = lengths.map(Lanes::all);
        let [objective, dual_objective, products] = widely(
            #[inline(always)]
            || {
                let [mut objective, mut bound, mut products] = [Lanes::ZERO; 3];
                self.each(
                    #[inline(always)]
                    |place, links, held| {
                        let mut t = Lanes::ZERO;
                        for Link { pi, later, now, step } in links.iter_mut().rev() {
                            for c in 0..3 {
                                now.slack[c] += primal * step.slack[c];
                                now.dual[c] += dual * step.dual[c];
                                products += now.slack[c] * now.dual[c];
                            }
                            now.g += primal * step.g;
                            let going = t + Lanes::ZERO.max(*pi * (Lanes::ONE + now.g));
                            t = (*later * (Lanes::ONE - now.g)).max(going);
                            bound += *later * now.dual[STOP] + *pi * now.dual[GO];
                        }
                        objective += t;
                        take_aim(links, held, Aim::Predict, forces, place);
                        eliminate(links, held, stiffness, place);
                    },
                );
                [objective, bound, products]
            },
        )
        .map(Lanes::sum);
        Totals { objective, dual_objective, products }
    }

    /// Writes the forces on each gate's scores as they are now.
    pub fn forces(&mut self, forces: &mut [Run]) {
        self.each(|place, links, _| {
            for (force, link) in forces.iter_mut().zip(links) {
                Lanes::of_mut(force)[place] = link.force(link.now.dual[STOP], link.now.dual[GO]);
            }
        });
    }

    /// Does the first half of a solve: adds to the step what the aim asks for while the scores
    /// stay, and writes the forces on them.
    pub fn aim(&mut self, aim: Aim, forces: &mut [Run]) {
        widely(
            #[inline(always)]
            || {
                self.each(
                    #[inline(always)]
                    |place, links, held| take_aim(links, held, aim, forces, place),
                );
            },
        );
    }

    /// Does the second half of a solve: adds what this change in each gate's scores brings.
    pub fn follow(&mut self, scores: &[Run]) -> Reach {
        let (falls, terms) = widely(
            #[inline(always)]
            || {
                let (mut falls, mut terms) = ([Lanes::ZERO; 2], [Lanes::ZERO; 3]);
                self.each(
                    #[inline(always)]
                    |place, links, held| {
                        settle(
                            links,
                            held,
                            #[inline(always)]
                            |k, link, _| {
                                let dg = Lanes::of(&scores[k])[place];
                                link.step.g += dg;
                                [Lanes::ZERO - link.later * dg, link.pi * dg, Lanes::ZERO]
                            },
                            #[inline(always)]
                            |_, Link { now, step, .. }, per_dual| {
                                let per_slack = Lanes::reciprocals(now.slack);
                                for c in 0..3 {
                                    let (ds, dz) = (step.slack[c], step.dual[c]);
                                    falls[0] = (Lanes::ZERO - ds * per_slack[c]).max(falls[0]);
                                    falls[1] = (Lanes::ZERO - dz * per_dual[c]).max(falls[1]);
                                    terms[0] += ds * now.dual[c];
                                    terms[1] += now.slack[c] * dz;
                                    terms[2] += ds * dz;
                                }
                            },
                        );
                    },
                );
                (falls, terms)
            },
        );
        Reach {
            falls: falls.map(|lanes| lanes.0.into_iter().fold(0.0, f64::max)),
            terms: terms.map(Lanes::sum),
        }
    }
}
