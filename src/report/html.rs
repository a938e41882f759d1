//! Self-contained HTML: no script, and no request to the network.

use std::fmt::Write;

const COLOURS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#333333"];

/// Text stays text, in an element or an attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// `body` is HTML.
pub fn page(title: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title>\n\
         <link rel=\"icon\" href=\"data:,\">\n<style>\
         body{{font:14px/1.4 system-ui,sans-serif;max-width:80em;margin:2em auto;padding:0 1em}}\
         table{{border-collapse:collapse;display:block;overflow-x:auto}}td,th{{padding:.15em .7em;text-align:right;white-space:nowrap}}\
         td:nth-child(-n+2),th:nth-child(-n+2){{text-align:left}}tr:nth-child(even){{background:#f3f3f3}}\
         figure{{display:inline-block;vertical-align:top;width:280px;margin:.5em}}pre{{white-space:pre-wrap}}\
         svg{{max-width:100%;font-size:13px}}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}

pub fn paragraph(text: &str) -> String {
    format!("<p>{}</p>\n", escape(text))
}

/// How every run's page ends: the time of each stage, and the command that makes it again.
pub fn closing(stages: &[(&str, f64)], command: Option<&str>) -> String {
    let (names, times) =
        stages.iter().map(|(name, time)| (name.to_string(), format!("{time:.1}"))).unzip();
    let again =
        command.map(|command| format!("<h2>To reproduce</h2>\n<pre>{}</pre>\n", escape(command)));
    format!("<h2>Seconds</h2>\n{}{}", table(&[names, times]), again.unwrap_or_default())
}

/// A plot as a file of its own.
pub fn standalone(plot: &str) -> String {
    let style = "background:#fff;font:13px sans-serif";
    plot.replacen(
        "<svg ",
        &format!("<svg xmlns=\"http://www.w3.org/2000/svg\" style=\"{style}\" "),
        1,
    )
}

/// The first row is the header.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let row = |(index, cells): (usize, &Vec<String>)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells = (0..width).map(|at| cells.get(at).map_or(String::new(), |cell| escape(cell)));
        let cells = Vec::from_iter(cells.map(|cell| format!("<{tag}>{cell}</{tag}>")));
        format!("<tr>{}</tr>\n", cells.concat())
    };
    format!("<table>\n{}</table>\n", rows.iter().enumerate().map(row).collect::<String>())
}

pub struct Series {
    pub name: String,
    /// Each with the text that shows on hovering over it. One without text gets no mark.
    pub points: Vec<(f64, f64, String)>,
    pub joined: bool,
}

/// A plot with two logarithmic axes. Points that are not positive and finite are left out.
pub fn log_plot(titles: [&str; 2], series: &[Series]) -> String {
    plot(titles, series, f64::log10, |low, high| {
        let label = |power: i32| format!("{:.*}", (-power).max(0) as usize, 10_f64.powi(power));
        let powers = low.floor() as i32..=high.max(low.floor() + 1.0).ceil() as i32;
        powers.map(|power| (power.into(), label(power))).collect()
    })
}

/// A plot with two linear axes. Points that are not finite are left out.
pub fn linear_plot(titles: [&str; 2], series: &[Series]) -> String {
    plot(titles, series, std::convert::identity, |low, high| {
        let span = if high > low { high - low } else { 1.0 };
        let power = (span / 10.0).log10().floor();
        let steps = [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powf(power));
        let step = steps.into_iter().find(|step| span <= 10.0 * step).unwrap_or(10.0 * steps[0]);
        let places = (-step.log10()).ceil().max(0.0) as usize;
        let ticks = (low / step).floor() as i64..=((low + span) / step).ceil() as i64;
        ticks.map(|tick| tick as f64 * step).map(|at| (at, format!("{at:.places$}"))).collect()
    })
}

/// `place` puts a value on an axis. `ticks` gives at least two labelled places that span a range.
fn plot(
    [x_title, y_title]: [&str; 2],
    series: &[Series],
    place: fn(f64) -> f64,
    ticks: fn(f64, f64) -> Vec<(f64, String)>,
) -> String {
    let (left, right, top, bottom) = (70.0, 640.0, 15.0, 375.0);
    let drawn = |series: &'_ Series| {
        let all = series.points.iter().map(|(x, y, text)| (place(*x), place(*y), escape(text)));
        Vec::from_iter(all.filter(|(x, y, _)| x.is_finite() && y.is_finite()))
    };
    let all: Vec<_> = series.iter().flat_map(drawn).collect();
    let axis = |values: Vec<f64>| {
        let low = values.iter().copied().reduce(f64::min).unwrap_or(0.0);
        let ticks = ticks(low, values.into_iter().fold(low, f64::max));
        (ticks[0].0, ticks[ticks.len() - 1].0, ticks)
    };
    let (x_low, x_high, x_ticks) = axis(all.iter().map(|point| point.0).collect());
    let (y_low, y_high, y_ticks) = axis(all.iter().map(|point| point.1).collect());
    let across = |x: f64| left + (right - left) * (x - x_low) / (x_high - x_low);
    let down = |y: f64| bottom - (bottom - top) * (y - y_low) / (y_high - y_low);

    // Writing to a string cannot fail.
    let mut svg = String::from("<svg role=\"img\" width=\"880\" viewBox=\"0 0 880 425\">\n");
    for (x, text) in x_ticks {
        let x = across(x);
        let _ = writeln!(
            svg,
            "<path d=\"M{x:.1} {top}V{bottom}\" stroke=\"#ddd\"/><text x=\"{x:.1}\" y=\"393\" text-anchor=\"middle\">{text}</text>"
        );
    }
    for (y, text) in y_ticks {
        let y = down(y);
        let _ = writeln!(
            svg,
            "<path d=\"M{left} {y:.1}H{right}\" stroke=\"#ddd\"/><text x=\"64\" y=\"{y:.1}\" dy=\"4\" text-anchor=\"end\">{text}</text>"
        );
    }
    let _ = writeln!(
        svg,
        "<text x=\"355\" y=\"417\" text-anchor=\"middle\">{}</text>",
        escape(x_title)
    );
    let _ = writeln!(
        svg,
        "<text transform=\"translate(14 195) rotate(-90)\" text-anchor=\"middle\">{}</text>",
        escape(y_title)
    );
    for (index, (series, colour)) in series.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let points = Vec::from_iter(
            drawn(series).into_iter().map(|(x, y, text)| (across(x), down(y), text)),
        );
        if series.joined {
            let path: Vec<_> = points.iter().map(|(x, y, _)| format!("{x:.1},{y:.1}")).collect();
            let _ = writeln!(
                svg,
                "<polyline points=\"{}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>",
                path.join(" ")
            );
        }
        for (x, y, text) in points.iter().filter(|point| !point.2.is_empty()) {
            let _ = writeln!(
                svg,
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4\" fill=\"{colour}\"><title>{text}</title></circle>"
            );
        }
        let _ = writeln!(
            svg,
            "<text x=\"660\" y=\"{}\" fill=\"{colour}\">&#9632; {}</text>",
            30 + 20 * index,
            escape(&series.name)
        );
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_bad_points_are_left_out() {
        let name = "<script>\"&";
        let points =
            vec![(1.0, 5.0, name.into()), (0.0, 1.0, "zero".into()), (f64::NAN, 1.0, "nan".into())];
        let plot = log_plot([name; 2], &[Series { name: name.into(), points, joined: true }]);
        let html = page(name, &(table(&[vec![name.into()]]) + &plot));
        assert!(!html.contains("<script") && html.contains("&lt;script&gt;&quot;&amp;"));
        assert_eq!(html.matches("<circle").count(), 1);
        assert!(!html.contains("NaN") && !log_plot(["x", "y"], &[]).contains("NaN"));
    }
}
