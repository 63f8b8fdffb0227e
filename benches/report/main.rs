//! Rewrites the tables of the README and the docs, and redraws their charts, from the saved samples.
//!
//! It takes the directory that holds the README. A table stands between `<!-- NAME -->` and
//! `<!-- end -->`, and its samples are in `docs/charts/NAME.json`. It gets a chart if its page shows
//! `charts/NAME.svg`.

mod chart;
mod headlines;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use support::harness::Table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PAGES: [&str; 3] = ["README.md", "docs/performance.md", "docs/benchmarks.md"];
const END: &str = "<!-- end -->";

fn main() -> ExitCode {
    let Some(root) = std::env::args().skip(1).find(|arg| !arg.starts_with('-')) else {
        println!("report: nothing to do without the project's directory; see scripts/bench");
        return ExitCode::SUCCESS;
    };
    rewrite(Path::new(&root)).map_or_else(
        |error| {
            eprintln!("report: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn rewrite(root: &Path) -> Result<()> {
    let (charts, mut tables) = (root.join("docs/charts"), Vec::new());
    for file in fs::read_dir(&charts)? {
        if let Some(name) = file?.file_name().to_string_lossy().strip_suffix(".json") {
            tables.push(Table::load(&charts, name)?);
        }
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    for path in PAGES.map(|page| root.join(page)) {
        let named = |error: &dyn Display| format!("{}: {error}", path.display());
        let page = fs::read_to_string(&path).map_err(|error| named(&error))?;
        for table in tables.iter().filter(|it| page.contains(&format!("charts/{}.svg", it.name))) {
            fs::write(charts.join(&table.name).with_extension("svg"), chart::draw(table)?)?;
        }
        fs::write(&path, fill(&page, &tables).map_err(|error| named(&error))?)?;
    }
    Ok(())
}

/// Returns the page with new text between each pair of markers.
fn fill(page: &str, tables: &[Table]) -> Result<String> {
    let (blocks, last) = page.rsplit_once(END).ok_or("the page has no markers")?;
    let mut page = String::new();
    for block in blocks.split(END) {
        let (prose, name) = prose_and_name(block)?;
        let text = match name {
            "headlines" => headlines::markdown(tables),
            "machine" => machines(tables),
            _ => (tables.iter().find(|table| table.name == name))
                .map_or_else(|| "Not measured.\n".to_owned(), Table::markdown),
        };
        page += &format!("{prose}<!-- {name} -->\n\n{text}\n{END}");
    }
    Ok(page + last)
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
