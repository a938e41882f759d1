//! What a plot shows.
#![cfg_attr(not(feature = "plots"), expect(dead_code, reason = "only drawing reads the marks"))]

#[derive(Clone)]
pub struct Plot {
    pub x_title: String,
    pub y_title: String,
    /// Whether both axes are logarithmic.
    pub logarithmic: bool,
    pub series: Vec<Series>,
}

#[derive(Clone)]
pub struct Series {
    pub(super) name: String,
    pub(super) marks: Vec<Mark>,
    pub(super) joined: bool,
}

#[derive(Clone)]
pub struct Mark {
    pub x: f64,
    pub(super) y: f64,
    /// It shows on hovering. A point without one gets no dot.
    pub(super) label: String,
}

impl Mark {
    pub fn new(x: f64, y: f64, label: impl ToString) -> Self {
        Self { x, y, label: label.to_string() }
    }
}

impl Series {
    pub fn line(name: impl ToString, marks: impl IntoIterator<Item = Mark>) -> Self {
        Self { name: name.to_string(), marks: marks.into_iter().collect(), joined: true }
    }

    pub fn dots(name: impl ToString, marks: impl IntoIterator<Item = Mark>) -> Self {
        Self { joined: false, ..Self::line(name, marks) }
    }
}

impl Plot {
    pub fn new(x_title: &str, y_title: &str, series: impl IntoIterator<Item = Series>) -> Self {
        let series = series.into_iter().filter(|series| !series.marks.is_empty()).collect();
        Self { x_title: x_title.into(), y_title: y_title.into(), logarithmic: false, series }
    }

    /// The plot as a file of its own.
    #[cfg(not(feature = "plots"))]
    pub fn svg(&self) -> String {
        let text = "<text y=\"20\">This engine was built without the feature plots.</text>";
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"880\" height=\"30\">{text}</svg>"
        )
    }

    /// The plot as a part of a page, which needs no namespace.
    pub(super) fn inline_svg(&self) -> String {
        self.svg().replacen("xmlns=\"http://www.w3.org/2000/svg\"", "role=\"img\"", 1)
    }
}
