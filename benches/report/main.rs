//! Rewrites the tables of `performance.md`, and redraws its charts, from the saved samples.
//!
//! It takes the directory of the docs. A table stands between `<!-- NAME -->` and `<!-- end -->`,
//! and its samples are in `charts/NAME.json`. It gets a chart if the page shows `charts/NAME.svg`.

mod chart;
mod goals;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use support::harness::Table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const END: &str = "<!-- end -->";

fn main() -> ExitCode {
    let Some(docs) = std::env::args().skip(1).find(|arg| !arg.starts_with('-')) else {
        println!("report: nothing to do without the directory of the docs; see scripts/bench");
        return ExitCode::SUCCESS;
    };
    rewrite(Path::new(&docs)).map_or_else(
        |error| {
            eprintln!("report: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn rewrite(docs: &Path) -> Result<()> {
    let (path, charts) = (docs.join("performance.md"), docs.join("charts"));
    let page = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let (blocks, last) = page.rsplit_once(END).ok_or("the page has no markers")?;
    let blocks: Vec<_> = blocks.split(END).map(prose_and_name).collect::<Result<_>>()?;

    let saved = blocks.iter().filter(|(_, name)| !["goals", "machine"].contains(name));
    let saved = saved.filter(|(_, name)| charts.join(name).with_extension("json").exists());
    let tables: Vec<_> =
        saved.map(|(_, name)| Table::load(&charts, name)).collect::<Result<_>>()?;
    for table in &tables {
        let file = format!("charts/{}.svg", table.name);
        if page.contains(&file) {
            fs::write(docs.join(file), chart::draw(table)?)?;
        }
    }

    let mut page = String::new();
    for (prose, name) in blocks {
        let text = match name {
            "goals" => goals::markdown(&tables),
            "machine" => machines(&tables),
            _ => (tables.iter().find(|table| table.name == name))
                .map_or_else(|| "Not measured.\n".to_owned(), Table::markdown),
        };
        page += &format!("{prose}<!-- {name} -->\n\n{text}\n{END}");
    }
    Ok(fs::write(path, page + last)?)
}

/// Splits what stands before an end marker into the text to keep, and the name in the opening
/// marker.
fn prose_and_name(block: &str) -> Result<(&str, &str)> {
    let parts = block.split_once("<!-- ").and_then(|(prose, rest)| {
        let (name, old) = rest.split_once(" -->")?;
        (!old.contains("<!-- ")).then_some((prose, name))
    });
    Ok(parts.ok_or("the page's markers are not in pairs")?)
}

/// Describes the machine in one line, unless some parts were run on another machine.
fn machines(tables: &[Table]) -> String {
    let mut machines = BTreeMap::<_, Vec<_>>::new();
    tables.iter().for_each(|table| machines.entry(&table.machine).or_default().push(&*table.name));
    let line = |(machine, names): (_, &Vec<_>)| match machines.len() {
        1 => format!("Measured on {machine}.\n"),
        _ => format!("- Measured on {machine}: {}.\n", names.join(", ")),
    };
    machines.iter().map(line).collect()
}
