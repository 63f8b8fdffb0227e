//! Fails if a module imports against the order of layers that `design.md` describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// The children of each module, in order. A child may use only those before the last
/// comma to its left.
const LAYERS: [(&str, &str); 5] = [
    (
        "",
        "serialize, sync lsn quoting, watermark, quorum, conninfo, wal postgres, replication openraft_0_10, load",
    ),
    (
        "wal",
        "history latencies, format, error settings storage, allocate, dir mark ring, pool segments side, scan, kind read tail, \
         index, counters inspect recover trim view, cut write, copy log, options, follower, replica, shards",
    ),
    ("postgres", "error schedule, token rounds, client, probe, topology, monitor reader"),
    ("openraft_0_10", "encoding, migrate reader, store, proposal, commits"),
    (
        "replication",
        "leader, error, durability position status, config, proto, net store, log offline, node, \
         applier server, roles, primary standby, failover, service",
    ),
];

/// What the protocol's state machines must leave to their callers.
const NOT_IN_PROTO: [&str; 5] =
    ["tokio", "std::net", "std::thread", "Instant::now", "SystemTime::now"];

/// Modules that only tests and fuzzers compile.
const HARNESSES: [&str; 5] = ["tests", "fixtures", "fuzz", "loom", "memory"];

/// A path from the crate's root, or one that starts with another crate's name.
type Segments = Vec<String>;

/// Collects the paths that one file names outside its tests.
struct Paths {
    module: Segments,
    found: Vec<Segments>,
}

impl Paths {
    fn add(&mut self, path: Segments) {
        let mut resolved = match path[0].as_str() {
            "crate" | "self" | "super" => [vec!["crate".to_owned()], self.module.clone()].concat(),
            _ => Vec::new(),
        };
        for segment in path {
            match segment.as_str() {
                "crate" => resolved.truncate(1),
                "super" => _ = resolved.pop(),
                "self" => {}
                _ => resolved.push(segment),
            }
        }
        self.found.push(resolved);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&extended(&path.ident), &path.tree),
            UseTree::Name(leaf) => self.add(extended(&leaf.ident)),
            UseTree::Rename(leaf) => self.add(extended(&leaf.ident)),
            UseTree::Glob(_) => self.add(prefix.to_vec()),
            UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_tree(prefix, tree))
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(item) => self.add_tree(&[], &item.tree),
            Item::Mod(item) if item.ident == "tests" => {}
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    // `pub(in path)` says who may use an item, and uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn paths_in(module: &[String], source: &str) -> Vec<Segments> {
    let mut paths = Paths { module: module.to_vec(), found: Vec::new() };
    paths.visit_file(&syn::parse_file(source).unwrap());
    paths.found
}

/// The paths that each module of the library names.
type Modules = BTreeMap<Segments, Vec<Segments>>;

fn read_modules(dir: &Path, parent: &[String], modules: &mut Modules) {
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            name if name == "bin" || HARNESSES.contains(&name) => continue,
            "lib" | "mod" => parent.to_vec(),
            name => [parent, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else {
            modules.insert(module.clone(), paths_in(&module, &fs::read_to_string(path).unwrap()));
        }
    }
}

fn library() -> Modules {
    let mut modules = Modules::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
}

/// Returns what is wrong with `module` naming `path`, if anything is.
fn violation(modules: &Modules, module: &[String], path: &[String]) -> Option<String> {
    let (from, text) = (module.join("::"), path.join("::"));
    let complain = |rule: &str| Some(format!("{from} uses {text}, but {rule}"));
    if from.starts_with("replication::proto") && NOT_IN_PROTO.iter().any(|p| text.contains(p)) {
        return complain("proto has no runtime, socket or clock");
    }
    let path = path.strip_prefix(&["crate".to_owned()])?;
    if let ([user, ..], [wal, child, ..]) = (module, path)
        && (user.as_str(), wal.as_str()) == ("replication", "wal")
        && child != "replica"
        && modules.contains_key(&path[..2])
    {
        return complain("the log's insides are reached through wal::replica");
    }

    let common = module.iter().zip(path).take_while(|(ours, theirs)| ours == theirs).count();
    let (parent, user, name) = (&module[..common], module.get(common)?, path.get(common)?);
    let (_, order) = LAYERS.iter().find(|(listed, _)| *listed == parent.join("::"))?;
    // A name that the parent re-exports belongs to the child that it comes from.
    let origin = modules[parent].iter().find(|export| export.last() == Some(name));
    let used = match origin {
        Some(export) if !modules.contains_key(&path[..=common]) => {
            &export[if export[0] == "crate" { common + 1 } else { 0 }]
        }
        _ => name,
    };
    let layer = |child| order.split(',').position(|layer| layer.split(' ').any(|c| c == child));
    match (layer(user.as_str()), layer(used.as_str())) {
        (Some(ours), Some(theirs)) if theirs < ours || user == used => None,
        (Some(_), Some(_)) => complain("that does not come before it"),
        _ => complain("one of them has no place in LAYERS"),
    }
}

#[test]
fn each_module_uses_only_those_before_it() {
    let modules = library();
    let uses = modules.iter().flat_map(|(module, paths)| paths.iter().map(move |p| (module, p)));
    let wrong: Vec<_> = uses.filter_map(|(from, path)| violation(&modules, from, path)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn imports_against_the_order_are_noticed_however_they_are_written() {
    let modules = library();
    for (module, source) in [
        ("watermark", "use crate::Quorum;"),
        ("postgres", "use crate::{Lsn, wal::Wal};"),
        ("wal::dir", "use super::segments::*;"),
        ("wal::write::flusher", "fn f(_: crate::wal::Options) {}"),
        ("replication::config", "use super::Primary as Leader;"),
        ("replication::node", "use crate::wal::write::Writer;"),
        ("replication::proto::wire", "fn f() { Instant::now(); }"),
    ] {
        let module: Segments = module.split("::").map(str::to_owned).collect();
        let paths = paths_in(&module, source);
        assert!(paths.iter().any(|path| violation(&modules, &module, path).is_some()), "{source}");
    }
}
