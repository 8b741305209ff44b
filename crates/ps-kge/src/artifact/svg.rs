//! Draws line and bar plots as inline SVG, so the report needs no script.

use std::fmt::{self, Display};

use super::html::Escaped;

const WIDTH: f64 = 520.0;
/// Left, right, top and bottom.
const MARGINS: [f64; 4] = [52.0, 16.0, 10.0, 38.0];
/// The Okabe-Ito palette, which colour-blind readers can tell apart, and grey.
const COLOURS: [&str; 8] =
    ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#c9b800", "#888888"];

pub(super) struct Series {
    pub(super) name: String,
    /// The x, y and optional tooltip of each point.
    pub(super) points: Vec<(f64, f64, Option<String>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Lines,
    Bars,
    /// Lines whose x values are fractions, and not counts.
    Shares,
}

pub(super) struct Plot {
    title: String,
    x_title: &'static str,
    style: Style,
    series: Vec<Series>,
}

impl Plot {
    pub(super) fn lines(title: &str, x_title: &'static str, series: Vec<Series>) -> Self {
        Self { title: title.into(), x_title, style: Style::Lines, series }
    }

    pub(super) fn bars(title: &str, x_title: &'static str, series: Series) -> Self {
        Self { style: Style::Bars, ..Self::lines(title, x_title, vec![series]) }
    }

    pub(super) fn shares(title: &str, x_title: &'static str, series: Vec<Series>) -> Self {
        Self { style: Style::Shares, ..Self::lines(title, x_title, series) }
    }

    fn axes(&self, f: &mut fmt::Formatter<'_>, x: &Axis, y: &Axis) -> fmt::Result {
        let ([left, right], [bottom, _]) = (x.pixels, y.pixels);
        for (at, label) in y.ticks() {
            write!(f, r#"<line x1="{left}" x2="{right}" y1="{at:.1}" y2="{at:.1}"/>"#)?;
            write!(
                f,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#,
                left - 6.0,
                at + 4.0
            )?;
        }
        for (at, label) in x.ticks() {
            write!(
                f,
                r#"<text x="{at:.1}" y="{}" text-anchor="middle">{label}</text>"#,
                bottom + 16.0
            )?;
        }
        write!(
            f,
            r#"<text x="{right}" y="{}" text-anchor="end">{}</text>"#,
            bottom + 32.0,
            self.x_title
        )
    }

    fn marks(
        &self,
        f: &mut fmt::Formatter<'_>,
        series: &Series,
        [x, y]: [&Axis; 2],
        colour: &str,
    ) -> fmt::Result {
        let points =
            series.points.iter().map(|(at_x, at_y, tip)| (x.pixel(*at_x), y.pixel(*at_y), tip));
        write!(f, r#"<g fill="{colour}">"#)?;
        if self.style != Style::Bars {
            let path: Vec<_> = points.clone().map(|(x, y, _)| format!("{x:.1},{y:.1}")).collect();
            write!(
                f,
                r#"<polyline fill="none" stroke="{colour}" stroke-width="2" points="{}"/>"#,
                path.join(" ")
            )?;
        }
        for (at_x, at_y, tip) in points {
            if self.style == Style::Bars {
                let (width, height) = ((x.pixel(0.8) - x.pixel(0.0)).max(2.0), y.pixels[0] - at_y);
                write!(
                    f,
                    r#"<rect x="{:.1}" y="{at_y:.1}" width="{width:.1}" height="{height:.1}"/>"#,
                    at_x - width / 2.0
                )?;
            } else {
                let tip = tip
                    .as_deref()
                    .map(|tip| format!("<title>{}</title>", Escaped(tip)))
                    .unwrap_or_default();
                write!(
                    f,
                    r#"<circle cx="{at_x:.1}" cy="{at_y:.1}" r="2.4" opacity=".7">{tip}</circle>"#
                )?;
            }
        }
        f.write_str("</g>")
    }
}

/// A plot without points renders as nothing.
impl Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let points = self.series.iter().flat_map(|series| &series.points).map(|(x, y, _)| (*x, *y));
        let Some((first_x, _)) = points.clone().next() else { return Ok(()) };
        let (height, pad) = (260.0, f64::from(self.style == Style::Bars));
        let xs = points.clone().flat_map(|(x, _)| [x - pad / 2.0, x + pad / 2.0]).chain([first_x]);
        let x =
            Axis::new(xs, f64::from(self.style != Style::Shares), [MARGINS[0], WIDTH - MARGINS[1]]);
        let ys = points.map(|(_, y)| y).chain((self.style == Style::Bars).then_some(0.0));
        let y = Axis::new(ys, pad, [height - MARGINS[3], MARGINS[2]]);

        write!(
            f,
            r#"<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{0}">"#,
            Escaped(&self.title)
        )?;
        self.axes(f, &x, &y)?;
        let coloured = self.series.iter().zip(COLOURS);
        coloured
            .clone()
            .try_for_each(|(series, colour)| self.marks(f, series, [&x, &y], colour))?;
        f.write_str("</svg><p class=legend>")?;
        for (series, colour) in coloured.filter(|_| self.series.len() > 1) {
            write!(f, r#"<span><b style="color:{colour}">●</b> {}</span>"#, Escaped(&series.name))?;
        }
        f.write_str("</p></figure>")
    }
}

struct Axis {
    range: [f64; 2],
    /// The distance between ticks: 1, 2 or 5 times a power of ten.
    step: f64,
    pixels: [f64; 2],
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, least_step: f64, pixels: [f64; 2]) -> Self {
        let [low, high] = values
            .fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)]);
        let range = if high > low { [low, high] } else { [low - 0.5, low + 0.5] };
        let rough = ((range[1] - range[0]) / 6.0).max(least_step);
        let power = 10_f64.powf(rough.log10().floor());
        let step = power
            * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough).unwrap_or(10.0);
        Self { range, step, pixels }
    }

    fn pixel(&self, value: f64) -> f64 {
        let ([low, high], [start, end]) = (self.range, self.pixels);
        start + (end - start) * (value - low) / (high - low)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let (first, decimals) =
            ((self.range[0] / self.step).ceil(), (-self.step.log10().floor()) as usize);
        let values = (0..8)
            .map(move |tick| (first + f64::from(tick)) * self.step)
            .filter(|&value| value <= self.range[1]);
        values.map(move |value| (self.pixel(value), format!("{value:.decimals$}")))
    }
}
