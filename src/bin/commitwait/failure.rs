//! How a command ends badly.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use commitwait::wal::CommitError;
use commitwait::{WaitError, replication};

use crate::output::escape::needs_escape;
use crate::output::stderr;
use crate::time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Failed(String),
    Usage(String),
    /// A commit may or may not have happened.
    OutcomeUnknown(String),
}

impl Failure {
    /// Prints the message on one line, and returns the exit code.
    pub fn report(&self) -> ExitCode {
        let (code, message) = self.parts();
        stderr::say(format_args!("error: {message}"));
        code
    }

    /// As [`Failure::report`], for a message that ends in a list of lines indented by two spaces.
    pub fn report_with_list(&self) -> ExitCode {
        let (code, message) = self.parts();
        for (index, line) in message.split("\n  ").enumerate() {
            stderr::say(format_args!("{}{line}", if index == 0 { "error: " } else { "  " }));
        }
        code
    }

    fn parts(&self) -> (ExitCode, &str) {
        match self {
            Failure::Failed(message) => (1.into(), message),
            Failure::Usage(message) => (2.into(), message),
            Failure::OutcomeUnknown(message) => (3.into(), message),
        }
    }
}

/// Returns the first failure, which gives the exit code. If the later one differs, it is printed now.
pub fn first_of(earlier: Result<(), Failure>, later: Result<(), Failure>) -> Result<(), Failure> {
    if let (Err(earlier), Err(later)) = (&earlier, &later)
        && later != earlier
    {
        later.report();
    }
    earlier.and(later)
}

/// Any error with a [`WaitError`] among its causes leaves the outcome unknown.
impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Failure {
        let mut error: &dyn Error = &error;
        // It is transparent, so its wait is not among its sources.
        if let Some(CommitError::Unknown(wait)) = error.downcast_ref() {
            error = wait;
        }
        let chain = std::iter::successors(Some(error), |&error| error.source());
        let mut message = error.to_string();
        for cause in chain.clone().skip(1).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        if let Some(setting) = error.downcast_ref().and_then(replication::Error::setting) {
            message = format!("{message} (see --{})", flag_for(setting));
        }
        if chain.clone().any(|error| error.is::<WaitError>()) {
            Failure::OutcomeUnknown(message)
        } else {
            Failure::Failed(message)
        }
    }
}

/// Returns the flag for one of the library's settings, without its dashes.
fn flag_for(setting: &str) -> String {
    let words = if setting == "password" { "password_file" } else { setting }.split('_');
    Vec::from_iter(words).join("-")
}

/// Prints a command's result. A reader that has gone away is no failure.
pub fn print(result: impl std::fmt::Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{result}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The result of asking a node for a change. If the connection failed, the change may have been
/// made, and `advice` says how to find out.
pub fn change_outcome<T>(
    result: Result<T, replication::Error>,
    advice: &str,
) -> Result<T, Failure> {
    use replication::ErrorKind::{ClosedByPeer, Network, Pending, TimedOut};

    result.map_err(|error| match error.kind() {
        Network | TimedOut | ClosedByPeer => {
            Failure::OutcomeUnknown(format!("outcome unknown: {error}; {advice}"))
        }
        Pending => Failure::OutcomeUnknown(error.to_string()),
        _ => error.into(),
    })
}

/// Prints one of clap's errors, or its help. An error quotes the argument at fault, which may be a
/// connection string that landed in the wrong place.
pub fn report_usage(error: clap::Error) -> ExitCode {
    let may_be_secret =
        |arg: &str| arg.contains("://") && arg.contains('@') || arg.contains("password=");
    let quoted = error.context().map(|(_, value)| value.to_string()).find(|arg| may_be_secret(arg));
    let hide = |text: String| match &quoted {
        Some(secret) => text.replace(secret, "(a connection string)"),
        None => text,
    };
    if let Some(line) = describe_if_unprintable(&error) {
        stderr::say(hide(line));
    } else if quoted.is_some() {
        hide(error.to_string()).trim_end().lines().for_each(stderr::say);
    } else if error.use_stderr() {
        time::within(stderr::FLUSH_TIME, move || error.print());
    } else {
        error.exit();
    }
    ExitCode::from(2)
}

/// Puts an error on one line if it quotes text that must be escaped. In clap's own layout, a newline
/// in an argument cannot be told from the others.
fn describe_if_unprintable(error: &clap::Error) -> Option<String> {
    use clap::error::ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue};

    let quoted = [InvalidSubcommand, InvalidArg, InvalidValue].map(|kind| error.get(kind));
    let mut parts = Vec::from_iter(quoted.into_iter().flatten().map(|text| format!("'{text}'")));
    parts.extend(error.source().map(ToString::to_string));
    let details = parts.join(": ");
    details.contains(needs_escape).then(|| format!("error: {}: {details}", error.kind()))
}

#[cfg(test)]
mod tests {
    use commitwait::wal::AppendError;

    use super::*;

    #[test]
    fn a_commit_has_an_unknown_outcome_unless_it_was_refused() {
        let (publisher, mark) = commitwait::watermark(0);
        publisher.close("the disk is full");
        let wait = mark.wait_blocking(16).unwrap_err();
        let message = "outcome unknown: waited for 0/10, but the wait was ended: the disk is full";
        for failure in [Failure::from(wait.clone()), CommitError::Unknown(wait).into()] {
            assert_eq!(failure, Failure::OutcomeUnknown(message.into()));
        }
        assert!(matches!(CommitError::Refused(AppendError::Closed).into(), Failure::Failed(_)));
    }
}
