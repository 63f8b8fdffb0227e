//! Draws panels of lines as SVG.

use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::prelude::*;

use super::axis::Axis;
use super::printable;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

const WIDTH: u32 = 900;
const PANEL_HEIGHT: u32 = 360;
const FONT: &str = "sans-serif";
/// Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GREY: RGBColor = RGBColor(90, 90, 90);
/// A line with no more points than this has a dot on each.
const DOTS_MAX: usize = 24;
/// The legend has room for a name of this many characters, and the page grows for a longer one.
const NAME_CHARS: usize = 11;
const CHAR_WIDTH: usize = 10;

pub(crate) struct Panel {
    pub(crate) title: &'static str,
    pub(crate) x: Axis,
    pub(crate) y: Axis,
    pub(crate) lines: Vec<Line>,
    /// A height that the lines were meant to keep.
    pub(crate) target: Option<f64>,
    /// Places on the x axis at which something happened.
    pub(crate) events: Vec<(f64, String)>,
}

pub(crate) struct Line {
    pub(crate) name: String,
    pub(crate) points: Vec<(f64, f64)>,
}

/// Puts the panels one above the other, under a `heading` of some lines.
pub(crate) fn draw(heading: &[String], panels: &[Panel]) -> String {
    let mut svg = String::new();
    draw_page(&mut svg, heading, panels).expect("writing to a string cannot fail");
    svg
}

fn draw_page(svg: &mut String, heading: &[String], panels: &[Panel]) -> Drawn {
    let top = 20 + 22 * heading.len() as u32;
    let names = panels.iter().flat_map(|panel| &panel.lines).map(|line| line.name.chars().count());
    let extra = (names.max().unwrap_or(0).saturating_sub(NAME_CHARS) * CHAR_WIDTH).min(2000) as u32;
    let size = (WIDTH + extra, top + PANEL_HEIGHT * panels.len() as u32);
    let page = SVGBackend::with_string(svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (row, line) in (0..).zip(heading) {
        page.draw_text(
            &printable(line),
            &(FONT, 17).into_font().color(&GREY),
            (20, 16 + 22 * row),
        )?;
    }
    let areas = page.split_vertically(top).1.split_evenly((panels.len().max(1), 1));
    panels.iter().zip(&areas).try_for_each(|(panel, area)| panel.draw(area, extra))?;
    page.present()
}

impl Panel {
    /// Draws the panel on an `area` that has an `extra` width for the legend.
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>, extra: u32) -> Drawn {
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, (FONT, 21))
            .margin(12)
            .margin_right(140 + extra)
            .x_label_area_size(48)
            .y_label_area_size(88)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        chart
            .configure_mesh()
            .x_desc(self.x.title)
            .y_desc(self.y.title)
            .x_labels(12)
            .y_labels(12)
            .label_style((FONT, 16))
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .draw()?;

        let (width, height) = (self.x.range(), self.y.range());
        let small = (FONT, 15).into_font().color(&GREY);
        if let Some(y) = self.target {
            let rule = [(width.start, y), (width.end, y)];
            chart.draw_series(DashedLineSeries::new(rule, 4, 4, GREY.into()))?;
            let label = Text::new("target", (6, -5), small.clone());
            chart.draw_series([EmptyElement::at(rule[1]) + label])?;
        }
        for (row, (x, name)) in (0..4).cycle().zip(&self.events) {
            let rule = [(*x, height.start), (*x, height.end)];
            chart.draw_series(DashedLineSeries::new(rule, 4, 4, GREY.into()))?;
            let label = Text::new(printable(name), (5, 4 + 15 * row), small.clone());
            chart.draw_series([EmptyElement::at(rule[1]) + label])?;
        }
        // The first line matters most, so it is drawn last. The legend is clear of them all.
        for (row, line) in self.lines.iter().enumerate().rev() {
            let colour = COLOURS[row % COLOURS.len()];
            let (points, style) = (line.points.iter().copied(), colour.stroke_width(2));
            chart.draw_series(LineSeries::new(points.clone(), style))?;
            if points.len() <= DOTS_MAX {
                chart.draw_series(points.map(|point| Circle::new(point, 3, colour.filled())))?;
            }
            if self.lines.len() == 1 {
                break;
            }
            let (x, y) = (WIDTH as i32 - 128, 56 + 22 * row as i32);
            area.draw(&PathElement::new([(x, y), (x + 18, y)], style))?;
            area.draw_text(&printable(&line.name), &(FONT, 16).into(), (x + 24, y - 6))?;
        }
        Ok(())
    }
}
