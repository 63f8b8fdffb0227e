//! A table of samples: printed as Markdown while it is measured, and saved as JSON.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use serde_json::{Value, from_value, json};

use super::options::OPTIONS;
use super::{Samples, chosen, chosen_part, machine};

pub(crate) struct Table {
    /// The name of the table's files, and of its markers in the docs.
    pub(crate) name: String,
    /// What the figures are.
    pub(crate) title: String,
    pub(crate) base: Base,
    pub(crate) columns: Vec<String>,
    pub(crate) rows: Vec<Row>,
    pub(crate) machine: String,
}

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) cells: Vec<Samples>,
}

/// The cells that the others are given as a ratio to. They must come from the same rounds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Base {
    None,
    FirstColumn,
    FirstRow,
}

impl Table {
    pub(crate) fn new(
        name: &str,
        title: &str,
        base: Base,
        columns: impl IntoIterator<Item: ToString>,
    ) -> Table {
        Table {
            name: name.to_owned(),
            title: title.to_owned(),
            base,
            columns: columns.into_iter().map(|column| column.to_string()).collect(),
            rows: Vec::new(),
            machine: machine::describe(),
        }
    }

    /// Measures and adds a row, if the command line chooses it.
    pub(crate) fn measure(&mut self, row: &str, cells: impl FnOnce() -> Vec<Samples>) {
        if chosen_part(&self.name, row) {
            self.push(row, cells());
        }
    }

    /// Adds a row and prints it.
    pub(crate) fn push(&mut self, row: &str, cells: impl IntoIterator<Item = Samples>) {
        let cells: Vec<_> = cells.into_iter().collect();
        assert_eq!(cells.len(), self.columns.len());
        if self.rows.is_empty() {
            print!("\n{}", self.heading());
        }
        self.rows.push(Row { name: row.to_owned(), cells });
        print!("{}", self.line(self.rows.len() - 1));
    }

    /// Adds rows whose cells were measured a column at a time.
    pub(crate) fn push_columns<'a>(
        &mut self,
        rows: impl IntoIterator<Item = &'a str>,
        columns: &[impl AsRef<[Samples]>],
    ) {
        for (index, row) in rows.into_iter().enumerate() {
            self.push(row, columns.iter().map(|column| column.as_ref()[index].clone()));
        }
    }

    /// Returns a cell's ratios to its base, unless it is the base, or that is zero, or either is
    /// missing.
    pub(crate) fn ratios(&self, row: usize, column: usize) -> Option<Samples> {
        let base = match self.base {
            Base::FirstColumn if column > 0 => &self.rows[row].cells[0],
            Base::FirstRow if row > 0 => &self.rows[0].cells[column],
            _ => return None,
        };
        let ratios = self.rows[row].cells[column].over(base);
        (!ratios.is_empty() && !base.0.contains(&0.0)).then_some(ratios)
    }

    pub(crate) fn markdown(&self) -> String {
        (0..self.rows.len()).fold(self.heading(), |text, row| text + &self.line(row))
    }

    fn heading(&self) -> String {
        let rule = "--:|".repeat(self.columns.len());
        format!("| {} | {} |\n|---|{rule}\n", self.title, self.columns.join(" | "))
    }

    fn line(&self, row: usize) -> String {
        let mut line = format!("| {} |", self.rows[row].name);
        for (column, samples) in self.rows[row].cells.iter().enumerate() {
            if !samples.is_empty() {
                write!(line, " {}", number(samples.median())).unwrap();
            }
            if samples.0.len() > 1 && samples.median() != 0.0 {
                write!(line, " ±{:.0}%", 100.0 * samples.spread()).unwrap();
            }
            if let Some(ratios) = self.ratios(row, column) {
                write!(line, " ({}x)", number(ratios.median())).unwrap();
            }
            line += " |";
        }
        line + "\n"
    }

    /// Saves the table if the command line asks for that, and all of it was measured.
    pub(crate) fn finish(self) {
        let Some(dir) = OPTIONS.save.as_ref().filter(|_| chosen(&self.name)) else { return };
        let round = |sample: &f64| format!("{sample:.3e}").parse::<f64>().unwrap();
        let cell = |samples: &Samples| samples.0.iter().map(round).collect::<Vec<_>>();
        let row = |row: &Row| json!([row.name, row.cells.iter().map(cell).collect::<Vec<_>>()]);
        let table = json!({
            "title": self.title,
            "base": format!("{:?}", self.base),
            "columns": self.columns,
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
            "machine": self.machine,
        });
        fs::write(dir.join(&self.name).with_extension("json"), format!("{table}\n")).unwrap();
    }

    pub(crate) fn load(dir: &Path, name: &str) -> Result<Table, Box<dyn std::error::Error>> {
        let path = dir.join(name).with_extension("json");
        let text = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let mut table: Value = serde_json::from_slice(&text)?;
        let rows: Vec<(String, Vec<Vec<f64>>)> = from_value(table["rows"].take())?;
        let row = |(name, cells): (_, Vec<_>)| Row {
            name,
            cells: cells.into_iter().map(Samples).collect(),
        };
        let mut bases = [Base::None, Base::FirstColumn, Base::FirstRow].into_iter();
        Ok(Table {
            name: name.to_owned(),
            title: from_value(table["title"].take())?,
            base: bases.find(|base| table["base"] == format!("{base:?}")).ok_or("unknown base")?,
            columns: from_value(table["columns"].take())?,
            rows: rows.into_iter().map(row).collect(),
            machine: from_value(table["machine"].take())?,
        })
    }
}

/// Formats a number to three significant digits, or two below 1, with commas between the thousands.
pub(crate) fn number(value: f64) -> String {
    let digits = if value < 1.0 { 2 } else { 3 };
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().unwrap();
    if rounded == 0.0 {
        return "0".to_owned();
    }
    let digits = if rounded < 1.0 { 2.0 } else { 3.0 };
    let decimals = (digits - 1.0 - rounded.log10().floor()).max(0.0) as usize;
    let mut text = format!("{rounded:.decimals$}");
    if decimals == 0 {
        (1..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    text
}
