//! Pictures of where policies and exact brackets answer, and where they defer.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::document::{Block, element};

const ONE: &str = "#0072b2";
const ZERO: &str = "#e69f00";
const DEFERRED_ONE: &str = "#bbbbbb";
const DEFERRED_ZERO: &str = "#eeeeee";

#[derive(Debug, Serialize, Deserialize)]
pub struct BoxesPicture {
    pub budget: usize,
    /// They go from the bottom up. `1` and `0` are local answers; `+` and `-` defer a 1 and a 0.
    pub rows: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolygonPicture {
    pub budget: usize,
    pub cloud: Vec<[f64; 2]>,
    pub inner: Vec<[f64; 2]>,
    pub outer: Vec<[f64; 2]>,
    /// The start of the sample.
    pub inputs: Vec<[f64; 2]>,
}

/// A paragraph of text, and then what each colour stands for.
fn legend(text: &str, key: &[(&str, &str)]) -> String {
    let entry = |(colour, name): &(&str, &str)| {
        format!("<span style=\"color:{colour}\">&#9632;</span> {name}")
    };
    format!("<p>{text} {}</p>\n", key.iter().map(entry).join(" &nbsp; "))
}

/// Shapes on a square of this side. What falls outside is cut off.
fn square(pixels: usize, side: usize, shapes: &str) -> String {
    format!("<svg role=\"img\" width=\"{pixels}\" viewBox=\"0 0 {side} {side}\">\n{shapes}</svg>\n")
}

/// Colours the cells of a square, which go line by line from the top, wherever `holds` does. Each
/// run of them along a line is one rectangle.
fn fill(colour: &str, side: usize, holds: impl Fn(usize) -> bool) -> String {
    let mut path = String::new();
    for y in 0..side {
        let mut x = 0;
        for (length, filled) in (0..side).map(|x| holds(y * side + x)).dedup_with_count() {
            path.extend(filled.then(|| format!("M{x} {y}h{length}v1h-{length}z")));
            x += length;
        }
    }
    format!("<path fill=\"{colour}\" shape-rendering=\"crispEdges\" d=\"{path}\"/>\n")
}

/// Draws each captioned list of decisions on a square grid, with the cloud's boundary.
pub fn regions(
    seed: u64,
    cloud: &[u16],
    policies: impl IntoIterator<Item = (String, Vec<Option<usize>>)>,
) -> Vec<Block> {
    const KEY: [(&str, &str); 4] = [
        ("#b9dcf2", "answered: outside"),
        ("#f7d9a0", "answered: inside"),
        ("#8d8d8d", "deferred"),
        ("#d7191c", "answered wrongly"),
    ];
    let side = cloud.len().isqrt();
    let differs =
        |at: usize, step: usize| cloud.get(at + step).is_some_and(|&next| next != cloud[at]);
    let boundary =
        fill("#000", side, |at| (at % side + 1 < side && differs(at, 1)) || differs(at, side));
    let mut html = legend(&format!("Seed {seed}. The black line is the cloud's boundary."), &KEY);
    for (caption, decisions) in policies {
        let kind = |at: usize| match decisions[at] {
            Some(answer) if answer == usize::from(cloud[at]) => answer,
            Some(_) => 3,
            None => 2,
        };
        let areas =
            KEY.iter().enumerate().map(|(place, key)| fill(key.0, side, |at| kind(at) == place));
        let picture = square(280, side, &(String::from_iter(areas) + &boundary));
        html += &format!("<figure>{picture}{}</figure>\n", element("figcaption", &caption));
    }
    vec![Block::heading("Regions"), Block::Picture(html)]
}

fn bracket_picture(title: &str, side: usize, shapes: &str) -> Block {
    let key = [
        (ONE, "answers 1"),
        (ZERO, "answers 0"),
        (DEFERRED_ONE, "defers; the cloud says 1"),
        (DEFERRED_ZERO, "defers; the cloud says 0"),
    ];
    Block::Picture(legend(title, &key) + &square(400, side, shapes))
}

impl BoxesPicture {
    pub(super) fn draw(&self, seed: u64) -> Block {
        let side = self.rows.len();
        let marks = self.rows.iter().rev().flat_map(|row| row.chars()).collect_vec();
        let colours = [('1', ONE), ('0', ZERO), ('+', DEFERRED_ONE), ('-', DEFERRED_ZERO)];
        let areas =
            colours.map(|(mark, colour)| fill(colour, side, |at| marks.get(at) == Some(&mark)));
        let title = format!("The boxes of seed {seed}, at kappa = {}.", self.budget);
        bracket_picture(&title, side, &areas.concat())
    }
}

impl PolygonPicture {
    pub(super) fn draw(&self, seed: u64) -> Block {
        const SIDE: f64 = 400.0;
        let reach = |corners: &[[f64; 2]]| {
            corners.as_flattened().iter().fold(f64::MIN_POSITIVE, |most, at| most.max(at.abs()))
        };
        // Nearly parallel sides put an outer corner far away.
        let cloud = reach(&self.cloud);
        let scale = SIDE / 2.0 / (1.1 * reach(&self.outer)).max(1.5 * cloud).min(2.5 * cloud);
        let place = |[x, y]: &[f64; 2]| [SIDE / 2.0 + scale * x, SIDE / 2.0 - scale * y];
        let mut shapes = format!("<rect width=\"{SIDE}\" height=\"{SIDE}\" fill=\"{ZERO}\"/>\n");
        for (corners, colour, name) in [
            (&self.outer, DEFERRED_ZERO, "outer bracket"),
            (&self.cloud, DEFERRED_ONE, "cloud"),
            (&self.inner, ONE, "inner bracket"),
        ] {
            let path = corners.iter().map(place).map(|[x, y]| format!("{x:.1},{y:.1}")).join(" ");
            shapes += &format!(
                "<polygon points=\"{path}\" fill=\"{colour}\" stroke=\"#333\"><title>{name}</title></polygon>\n"
            );
        }
        let dot = |[x, y]: [f64; 2]| format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"1.2\"/>\n");
        shapes.extend(self.inputs.iter().map(place).map(dot));
        let title = format!(
            "The polygon of seed {seed} between its inner and outer brackets, at d = {}. The dots are {} inputs.",
            self.budget,
            self.inputs.len()
        );
        bracket_picture(&title, SIDE as usize, &shapes)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_of_cells_become_rectangles() {
        let path = super::fill("red", 3, |at| [1, 2, 3, 8].contains(&at));
        assert!(path.contains("d=\"M1 0h2v1h-2zM0 1h1v1h-1zM2 2h1v1h-1z\""), "{path}");
    }
}
