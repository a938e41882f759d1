//! Rows that are not independent though no column says so: retries, and runs of like rows.
//! `docs/certificate.md` gives the rules.

mod exact;
mod links;
mod matrix;
mod near;
mod runs;
mod scale;
#[cfg(test)]
mod tests;

pub use self::links::Links;
pub use self::matrix::{Matrix, RowHasher};

/// With fewer rows, nothing can be told from chance.
const FEWEST_ROWS: usize = 40;

/// The rows that are copies of each other, in whatever order they come. A few of the columns may
/// differ wholly, as a retry's latency does.
pub fn copies(matrix: Matrix<'_>) -> Option<Links> {
    if matrix.rows() < FEWEST_ROWS {
        return None;
    }
    let scales = scale::of(matrix, 256, 2_000);
    let search = near::Search::new(matrix, &scales);
    let varying = search.as_ref().and_then(near::Search::varying);
    let near = search.zip(varying.as_ref()).and_then(|(search, varying)| search.links(varying));
    let exact = || {
        // Among coarse columns, a few fine ones are those that may vary.
        let fine = scales.iter().filter(|scale| scale.ties < near::MOST_TIES);
        let fine = Some(Vec::from_iter(fine.map(|scale| scale.column)))
            .filter(|fine| 3 * fine.len() <= scales.len());
        let but_for_some =
            [varying, fine].into_iter().flatten().filter(|columns| !columns.is_empty());
        but_for_some.chain([Vec::new()]).find_map(|columns| exact::links(matrix, &columns))
    };
    let mut links = Links::new(matrix.rows());
    links.absorb(near.or_else(exact)?, matrix.most_copies());
    (links.count() < matrix.rows()).then_some(links)
}

/// The runs of neighbours that are far more alike than rows that lie apart.
pub fn runs(matrix: Matrix<'_>) -> Option<Links> {
    runs::Runs::find(matrix).map(|runs| runs.links())
}

/// The same, only if one run tells nothing of the next. A table that is merely sorted has none.
pub fn distinct_runs(matrix: Matrix<'_>) -> Option<Links> {
    runs::Runs::find(matrix).filter(runs::Runs::are_distinct).map(|runs| runs.links())
}
