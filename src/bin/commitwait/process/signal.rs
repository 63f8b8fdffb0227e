//! The operating system's signals. A function here starts to catch its signals when it is called,
//! and they stay caught until the process ends.

use std::io;

use tokio::runtime::{Builder, Runtime};

pub use system::{hangups, listen};

/// A runtime on which to wait for signals.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Makes a write beyond `ulimit -f` an error that the command can report. By default, SIGXFSZ would
/// kill the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    #[cfg(unix)]
    runtime()?.block_on(async { system::catch(rustix::process::Signal::XFSZ).map(drop) })?;
    Ok(())
}

/// Makes sure that SIGINT and SIGTERM end a command that has nothing to finish.
///
/// They do so by default, except for the first process of a container, to which the kernel delivers
/// only signals that are caught. That process exits with the code that a shell gives a killed one.
pub fn die_when_asked() -> io::Result<()> {
    if std::process::id() == 1 {
        let runtime = runtime()?;
        let signalled = runtime.block_on(async { listen() })?;
        let die = move || std::process::exit(128 + runtime.block_on(signalled));
        std::thread::Builder::new().name("signals".into()).spawn(die)?;
    }
    Ok(())
}

#[cfg(unix)]
mod system {
    use std::io;

    use rustix::process::Signal;
    use tokio::signal::unix::{self, SignalKind};

    pub fn catch(signal: Signal) -> io::Result<unix::Signal> {
        unix::signal(SignalKind::from_raw(signal.as_raw()))
    }

    /// Catches Ctrl-C and SIGTERM. The future ends at the first, with its number.
    pub fn listen() -> io::Result<impl Future<Output = i32> + use<>> {
        let (mut interrupt, mut terminate) = (catch(Signal::INT)?, catch(Signal::TERM)?);
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => Signal::INT.as_raw(),
                _ = terminate.recv() => Signal::TERM.as_raw(),
            }
        })
    }

    /// Catches SIGHUP. The future calls `each` for each one.
    pub fn hangups(each: impl Fn()) -> io::Result<impl Future<Output = ()>> {
        let mut hangup = catch(Signal::HUP)?;
        Ok(async move {
            while hangup.recv().await.is_some() {
                each();
            }
        })
    }
}

#[cfg(windows)]
mod system {
    use std::io;

    use tokio::signal::windows::{ctrl_break, ctrl_c};

    /// Catches Ctrl-C, and Ctrl-Break, which alone can be sent to a chosen group of processes. The
    /// future ends at the first, with the number that the C runtime has for it.
    pub fn listen() -> io::Result<impl Future<Output = i32> + use<>> {
        let (mut interrupt, mut terminate) = (ctrl_c()?, ctrl_break()?);
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => 2,
                _ = terminate.recv() => 21,
            }
        })
    }

    /// Windows has no SIGHUP.
    pub fn hangups(_each: impl Fn()) -> io::Result<impl Future<Output = ()>> {
        Ok(std::future::pending())
    }
}
