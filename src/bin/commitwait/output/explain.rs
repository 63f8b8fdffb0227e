//! `commitwait policy --explain`.

use std::collections::BTreeSet;
use std::fmt;

use commitwait::{Method, Policy};

use super::escape::escape;

/// Says in words what a policy needs, and what it can lose.
pub struct Explanation<'a>(pub &'a Policy);

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = self.0;
        if policy.is_none() {
            return f.write_str("policy    none: commits wait for no standby");
        }
        let names = distinct_names(policy);
        let others = if has_wildcard(policy) { ", and any that * matches" } else { "" };
        writeln!(f, "policy    {}", escape(&policy.to_string()))?;
        writeln!(f, "standbys  {} named{others}", names.len())?;
        writeln!(f, "can lose  {}", describe_tolerance(policy, &names))?;
        write!(f, "\na commit needs ")?;
        describe_needs(f, policy, 1)
    }
}

fn describe_tolerance(policy: &Policy, names: &[&str]) -> String {
    let Some(range) = policy.fault_tolerance(names) else {
        return match is_satisfiable(policy) {
            true => "that depends on how many standbys match *; those named are not enough".into(),
            false => "nothing: no commit can pass, even with every standby connected".into(),
        };
    };
    let (safe, fatal) = (*range.start(), range.end() + 1);
    let safe = if safe == 0 { "none".to_owned() } else { format!("any {safe}") };
    let alone = if has_wildcard(policy) { ", if no others are connected" } else { "" };
    let unknown = if range.start() < range.end() { " (the exact limit was not found)" } else { "" };
    format!("{safe} of the {} named{alone}; losing {fatal} can stop commits{unknown}", names.len())
}

/// Writes one line for `policy`, and beneath it those of its operands.
fn describe_needs(f: &mut fmt::Formatter<'_>, policy: &Policy, depth: usize) -> fmt::Result {
    let count = policy.count();
    match policy.method() {
        Some(Method::Any) => write!(f, "any {count} of {}", entries(policy))?,
        Some(Method::First) => write!(f, "the first {count} streaming of {}", entries(policy))?,
        Some(Method::And) => write!(f, "all of these:")?,
        _ => write!(f, "any {count} of these:")?,
    }
    if policy.operands().is_empty() && !is_satisfiable(policy) {
        write!(f, "; it names too few, since a name has one vote")?;
    }
    policy.operands().iter().try_for_each(|operand| {
        write!(f, "\n{}", "  ".repeat(depth))?;
        describe_needs(f, operand, depth + 1)
    })
}

/// Returns the names of a list in their parentheses, with the quotes that the policy gives them.
fn entries(list: &Policy) -> String {
    let text = escape(&list.to_string());
    text[text.find('(').unwrap_or(0)..].to_owned()
}

fn distinct_names(policy: &Policy) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    policy.names().filter(|&name| name != "*" && seen.insert(name.to_ascii_lowercase())).collect()
}

fn has_wildcard(policy: &Policy) -> bool {
    policy.names().any(|name| name == "*")
}

fn is_satisfiable(policy: &Policy) -> bool {
    policy.is_satisfiable_without([""; 0])
}
