//! Pictures of where policies answer and where they defer, on a square of cells.

use std::fmt::Write;

use super::Row;
use super::html::escape;

const KINDS: [(&str, &str); 4] = [
    ("#b9dcf2", "answered: outside"),
    ("#f7d9a0", "answered: inside"),
    ("#8d8d8d", "deferred"),
    ("#d7191c", "answered wrongly"),
];

/// The outline of the cells for which `holds` does, as a rectangle for each run along a line.
fn cells(side: usize, holds: impl Fn(usize) -> bool) -> String {
    let mut path = String::new();
    for y in 0..side {
        let (line, mut x) = (Vec::from_iter((0..side).map(|x| holds(y * side + x))), 0);
        for run in line.chunk_by(|a, b| a == b) {
            if run[0] {
                // Writing to a string cannot fail.
                let _ = write!(path, "M{x} {y}h{0}v1h-{0}z", run.len());
            }
            x += run.len();
        }
    }
    path
}

/// A section of the page. Cells go line by line from the top.
pub fn pictures<'a>(
    seed: u64,
    side: usize,
    cloud: &[u8],
    policies: impl Iterator<Item = (&'a Row, &'a [Option<u8>])>,
) -> String {
    let differs =
        |at: usize, step: usize| cloud.get(at + step).is_some_and(|&next| next != cloud[at]);
    let boundary = cells(side, |at| (at % side + 1 < side && differs(at, 1)) || differs(at, side));
    let legend =
        KINDS.map(|(colour, name)| format!("<span style=\"color:{colour}\">&#9632;</span> {name}"));
    let mut html = format!(
        "<h2>Regions</h2>\n<p>Seed {seed}. The black line is the cloud's boundary. {}</p>\n",
        legend.join(" &nbsp; ")
    );
    for (row, decisions) in policies {
        let kind = |at: usize| match decisions[at] {
            Some(answer) if answer == cloud[at] => usize::from(answer),
            Some(_) => 3,
            None => 2,
        };
        let caption = escape(&format!(
            "{} at {}: usage {:.3}, agreement {:.4}",
            row.method, row.target, row.usage, row.agreement
        ));
        let _ = write!(
            html,
            "<figure><svg role=\"img\" width=\"280\" viewBox=\"0 0 {side} {side}\" shape-rendering=\"crispEdges\">"
        );
        for (number, (colour, _)) in KINDS.iter().enumerate() {
            let _ = write!(
                html,
                "<path fill=\"{colour}\" d=\"{}\"/>",
                cells(side, |at| kind(at) == number)
            );
        }
        let _ = writeln!(
            html,
            "<path d=\"{boundary}\" shape-rendering=\"auto\"/></svg><figcaption>{caption}</figcaption></figure>"
        );
    }
    html
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_of_cells_become_rectangles() {
        assert_eq!(
            super::cells(3, |at| [1, 2, 3, 8].contains(&at)),
            "M1 0h2v1h-2zM0 1h1v1h-1zM2 2h1v1h-1z"
        );
    }
}
