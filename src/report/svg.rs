//! Draws a plot, with the feature `plots`.

use std::ops::Range;

use html_escape::encode_double_quoted_attribute as escape;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::plot::{Mark, Plot, Series};

/// Okabe and Ito's colours, which colour-blind readers can tell apart, and two more.
const COLOURS: [u32; 8] =
    [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x7a5195, 0x333333];

impl Plot {
    /// The marks of a series that the axes can hold.
    fn drawable<'a>(&self, series: &'a Series) -> impl Iterator<Item = &'a Mark> {
        let held = if self.logarithmic { 1e-30..1e30 } else { -1e30..1e30 };
        series.marks.iter().filter(move |mark| held.contains(&mark.x) && held.contains(&mark.y))
    }

    /// An axis, with a margin that also keeps it from being empty.
    fn range(&self, of: fn(&Mark) -> f64) -> Range<f64> {
        let values = || self.series.iter().flat_map(|series| self.drawable(series)).map(of);
        let [low, high] = [f64::min, f64::max].map(|end| values().reduce(end).unwrap_or(1.0));
        let margin = (0.03 * (high - low)).max(1e-4 * high.abs().max(1.0));
        if self.logarithmic { low / 1.5..high * 1.5 } else { low - margin..high + margin }
    }

    /// The plot as a file of its own.
    pub fn svg(&self) -> String {
        let x = self.range(|mark| mark.x);
        let y = self.range(|mark| mark.y);
        let drawn = if self.logarithmic {
            self.draw(x.log_scale(), y.log_scale())
        } else {
            self.draw(x, y)
        };
        let svg = drawn.expect("drawing to a string cannot fail");
        svg.replacen("<svg ", "<svg style=\"background:white\" ", 1)
    }

    fn draw<Axis>(&self, x: Axis, y: Axis) -> Result<String, Box<dyn std::error::Error>>
    where
        Axis: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let mut svg = String::new();
        // plotters has no tooltips, so the dots are added afterwards.
        let mut dots = String::new();
        {
            let font = ("sans-serif", 16).into_font();
            let root = SVGBackend::with_string(&mut svg, (880, 425)).into_drawing_area();
            let mut layout = ChartBuilder::on(&root);
            layout.margin(15).margin_right(240).x_label_area_size(40).y_label_area_size(60);
            let mut chart = layout.build_cartesian_2d(x, y)?;
            let tick = |value: &f64| ((value * 1e9).round() / 1e9).to_string();
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(0).axis_style(TRANSPARENT);
            mesh.x_label_formatter(&tick).y_label_formatter(&tick);
            mesh.label_style(font.clone()).x_desc(&self.x_title).y_desc(&self.y_title).draw()?;
            for ((series, rgb), row) in self.series.iter().zip(COLOURS.iter().cycle()).zip(1..) {
                let [_, red, green, blue] = rgb.to_be_bytes();
                let colour = RGBColor(red, green, blue);
                if series.joined {
                    let points = Vec::from_iter(self.drawable(series).map(|mark| (mark.x, mark.y)));
                    chart.draw_series([PathElement::new(points, colour.stroke_width(2))])?;
                }
                for mark in self.drawable(series).filter(|mark| !mark.label.is_empty()) {
                    let (x, y) = chart.backend_coord(&(mark.x, mark.y));
                    let title = escape(&mark.label);
                    dots += &format!(
                        "<circle cx=\"{x}\" cy=\"{y}\" r=\"4\" fill=\"#{rgb:06x}\"><title>{title}</title></circle>\n"
                    );
                }
                root.draw_text(
                    &format!("■ {}", series.name),
                    &font.color(&colour),
                    (660, 20 * row),
                )?;
            }
        }
        Ok(svg.replacen("</svg>", &(dots + "</svg>"), 1))
    }
}
