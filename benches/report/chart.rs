//! A table as dots on a logarithmic axis: each at its median, on a line between its quartiles.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Result;
use crate::support::harness::{Base, Samples, Table, number};

const WIDTH: u32 = 820;
const LEFT: u32 = 230;
const TOP: u32 = 34;
const BOTTOM: u32 = 52;

/// Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GRID: RGBColor = RGBColor(215, 215, 215);
const STRIPE: RGBColor = RGBColor(245, 245, 245);

/// Rates are drawn as they are. Times, whose rows have little in common, are drawn as ratios.
pub(crate) fn draw(table: &Table) -> Result<String> {
    let is_rate = table.title.ends_with("/s");
    let (first_column, axis) = match table.base {
        _ if is_rate => (0, format!("{} (higher is faster)", table.title)),
        Base::FirstColumn => (1, format!("time, against {} (lower is faster)", table.columns[0])),
        Base::FirstRow => (0, format!("time, against {} (lower is faster)", table.rows[0].name)),
        Base::None => return Err(format!("{} has no common scale to draw", table.name).into()),
    };
    let series = &table.columns[first_column..];
    let quartiles = |row: usize, index: usize| {
        let cell = &table.rows[row].cells[first_column + index];
        let samples = match table.base {
            _ if is_rate => cell.clone(),
            Base::FirstRow => cell.over(&table.rows[0].cells[index]),
            _ => cell.over(&table.rows[row].cells[0]),
        };
        Some(&samples).filter(|samples| !samples.is_empty()).map(Samples::quartiles)
    };
    let rows = table.rows.len();
    let places = (0..rows).flat_map(|row| (0..series.len()).map(move |index| (row, index)));
    let dots: Vec<_> = places.filter_map(|(r, i)| Some((r, i, quartiles(r, i)?))).collect();
    let values = dots.iter().flat_map(|dot| dot.2).chain((!is_rate).then_some(1.0));
    let low = values.clone().fold(f64::MAX, f64::min) / 1.15;
    let high = values.fold(f64::MIN, f64::max) * 1.15;

    let mut svg = String::new();
    let height = TOP + BOTTOM + rows as u32 * (20 + 5 * series.len() as u32);
    let root = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    root.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&root)
        .margin_left(LEFT)
        .margin_right(25)
        .margin_top(TOP)
        .margin_bottom(BOTTOM)
        .build_cartesian_2d((low..high).log_scale(), rows as f64..0.0)?;
    let label = |text: &str, at, anchor| {
        let style = TextStyle::from(("sans-serif", 16)).pos(Pos::new(anchor, VPos::Center));
        root.draw_text(&text.replace('`', ""), &style, at)
    };

    let stripe =
        |row| Rectangle::new([(low, row as f64), (high, row as f64 + 1.0)], STRIPE.filled());
    chart.draw_series((0..rows).step_by(2).map(stripe))?;
    for (index, row) in table.rows.iter().enumerate() {
        let (x, y) = chart.backend_coord(&(low, index as f64 + 0.5));
        label(&row.name, (x - 8, y), HPos::Right)?;
    }
    for tick in ticks(low, high) {
        let colour = if !is_rate && tick == 1.0 { BLACK } else { GRID };
        chart.draw_series([PathElement::new([(tick, 0.0), (tick, rows as f64)], colour)])?;
        let (x, y) = chart.backend_coord(&(tick, rows as f64));
        let text = if is_rate { number(tick) } else { format!("{tick}x") };
        label(&text, (x, y + 13), HPos::Center)?;
    }
    let caption = format!("{axis}; median and quartiles, log scale");
    label(&caption, ((LEFT + WIDTH) as i32 / 2, height as i32 - 15), HPos::Center)?;

    for (row, index, [low, median, high]) in dots {
        let (y, colour) =
            (row as f64 + (index + 1) as f64 / (series.len() + 1) as f64, COLOURS[index]);
        chart.draw_series([PathElement::new([(low, y), (high, y)], colour.stroke_width(2))])?;
        chart.draw_series([Circle::new((median, y), 4, colour.filled())])?;
    }
    let widths = series.iter().map(|name| 34 + 7 * name.len() as i32);
    let mut x = (LEFT as i32).min(WIDTH as i32 - widths.clone().sum::<i32>());
    for ((name, colour), width) in series.iter().zip(COLOURS).zip(widths) {
        root.draw(&Circle::new((x + 5, 17), 4, colour.filled()))?;
        label(name, (x + 14, 17), HPos::Left)?;
        x += width;
    }
    root.present()?;
    drop((chart, root));
    Ok(svg)
}

/// Returns round numbers, as many as have room for their labels.
fn ticks(low: f64, high: f64) -> impl Iterator<Item = f64> {
    let steps: &[u32] = match high / low {
        ..3.0 => &[10, 12, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90],
        ..20.0 => &[10, 15, 20, 30, 50, 70],
        ..200.0 => &[10, 20, 50],
        _ => &[10, 30],
    };
    let tick = |step, power| format!("{step}e{power}").parse().unwrap();
    let all = (-5..9).flat_map(move |power| steps.iter().map(move |step| tick(step, power)));
    all.filter(move |tick| (low..high).contains(tick))
}
