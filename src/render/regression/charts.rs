//! The pages of `history` and `scaling`: one file each, with charts in SVG and no script.

use itertools::Itertools;

use crate::terminal::escape;

const SIGNATURE: &str = "<!doctype html>\n<!-- A page of ranktrace's charts -->";
const STYLE: &str = include_str!("charts.css");
const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 200.0;
/// The room for the labels: left, right, top and bottom.
const MARGINS: [f64; 4] = [80.0, 40.0, 12.0, 26.0];

pub fn is_chart_page(text: &str) -> bool {
    text.starts_with(SIGNATURE)
}

/// Makes any text harmless in an element or an attribute.
pub(super) fn html(text: &str) -> String {
    html_escape::encode_quoted_attribute(&escape(text)).into_owned()
}

pub(super) fn page(title: &str, body: &str) -> String {
    format!(
        "{SIGNATURE}\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>\n{body}</html>\n",
        title = html(title)
    )
}

pub(super) fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = header.iter().map(|cell| format!("<th>{}", html(cell))).join("");
    let mut rows = rows.map(|row| format!("<tr>{}\n", row.iter().map(|cell| format!("<td>{}", html(cell))).join("")));
    format!("<table>\n<tr>{header}\n{}</table>\n", rows.join(""))
}

/// Places run from 0 to `last`, and values over `range`.
pub(super) struct Chart {
    last: f64,
    range: [f64; 2],
    parts: Vec<String>,
}

impl Chart {
    /// `name` words a value for the axis.
    pub fn new(places: usize, range @ [low, high]: [f64; 2], name: impl Fn(f64) -> String) -> Self {
        let mut chart = Self { last: places.saturating_sub(1).max(1) as f64, range, parts: Vec::new() };
        for value in [low, (low + high) / 2.0, high] {
            let (y, left, right) = (chart.y(value), MARGINS[0], WIDTH - MARGINS[1]);
            chart.parts.push(format!(
                "<path class=\"grid\" d=\"M{left} {y:.1}H{right}\"/><text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{}</text>",
                left - 8.0,
                y + 4.0,
                html(&name(value))
            ));
        }
        chart
    }

    fn x(&self, place: usize) -> f64 {
        MARGINS[0] + (WIDTH - MARGINS[0] - MARGINS[1]) * place as f64 / self.last
    }

    fn y(&self, value: f64) -> f64 {
        let share = (value - self.range[0]) / (self.range[1] - self.range[0]).max(f64::MIN_POSITIVE);
        HEIGHT - MARGINS[3] - (HEIGHT - MARGINS[2] - MARGINS[3]) * share.clamp(0.0, 1.0)
    }

    pub fn label(&mut self, place: usize, text: &str) {
        let x = self.x(place);
        self.parts.push(format!(
            "<text x=\"{x:.1}\" y=\"{}\" text-anchor=\"middle\">{}</text>",
            HEIGHT - 6.0,
            html(text)
        ));
    }

    fn path(&self, points: &[(usize, f64)]) -> String {
        points.iter().map(|&(place, value)| format!("{:.1} {:.1}", self.x(place), self.y(value))).join("L")
    }

    /// `tip` words a point, for the pointer.
    pub fn line(&mut self, class: &str, points: &[(usize, f64)], tip: impl Fn(usize, f64) -> String) {
        let dot = |&(place, value): &(usize, f64)| {
            let (x, y) = (self.x(place), self.y(value));
            format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"2.5\"><title>{}</title></circle>",
                html(&tip(place, value))
            )
        };
        self.parts.push(format!(
            "<g class=\"{class}\"><path d=\"M{}\"/>{}</g>",
            self.path(points),
            points.iter().map(dot).join("")
        ));
    }

    /// A stroke that ends in a ring, and links to the element with the id `target`.
    pub fn link(&mut self, class: &str, ends: [(usize, f64); 2], target: &str, tip: &str) {
        let (x, y, path, tip) = (self.x(ends[1].0), self.y(ends[1].1), self.path(&ends), html(tip));
        self.parts.push(format!(
            "<a class=\"{class}\" href=\"#{target}\"><title>{tip}</title><path d=\"M{path}\"/><circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"8\"/></a>"
        ));
    }

    pub fn svg(self, name: &str) -> String {
        format!(
            "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"group\" aria-label=\"{}\">{}</svg>\n",
            html(name),
            self.parts.join("\n")
        )
    }
}
