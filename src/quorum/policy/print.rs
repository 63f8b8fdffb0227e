//! A policy as text.

use std::fmt;

use super::{Method, Policy, lex};

impl Policy {
    fn to_text(&self) -> String {
        let operands = |separator| {
            let text = |operand: &Policy| match self.parenthesises(operand) {
                true => format!("({})", operand.to_text()),
                false => operand.to_text(),
            };
            self.operands.iter().map(text).collect::<Vec<_>>().join(separator)
        };
        let names = || {
            self.names.iter().map(|name| lex::quote_if_needed(name)).collect::<Vec<_>>().join(", ")
        };
        match self.method() {
            None => String::new(),
            Some(Method::First) => format!("FIRST {} ({})", self.count, names()),
            Some(Method::Any) => format!("ANY {} ({})", self.count, names()),
            Some(Method::And) => operands(" AND "),
            Some(Method::Or) => operands(" OR "),
            Some(Method::Of) => format!("{} OF ({})", self.count, operands(", ")),
        }
    }

    /// Returns how deep the parentheses nest when the policy is printed.
    pub(super) fn depth(&self) -> usize {
        let depth = |operand: &Policy| operand.depth() + usize::from(self.parenthesises(operand));
        let own = usize::from(!matches!(self.method, Method::And | Method::Or));
        own + self.operands.iter().map(depth).max().unwrap_or(0)
    }

    /// Returns whether `operand` binds less tightly than this expression.
    fn parenthesises(&self, operand: &Policy) -> bool {
        (self.method, operand.method) == (Method::And, Method::Or)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_text())
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({self})")
    }
}
