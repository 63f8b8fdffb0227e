//! Ctrl-C: the first asks the run to stop, and the second ends the process.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;

use crate::signal;

/// Signals this close together are one: `timeout` sends its own to a process, then to its group.
const ECHO: Duration = Duration::from_millis(50);

pub struct Interrupt {
    asked: watch::Receiver<bool>,
    logs: Arc<OnceLock<PathBuf>>,
}

impl Interrupt {
    /// Listens on a thread of its own, which neither the load nor a slow disk holds up.
    pub fn listen() -> io::Result<Interrupt> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let first = runtime.block_on(async { signal::listen() })?;
        let (ask, asked) = watch::channel(false);
        let interrupt = Interrupt { asked, logs: Arc::default() };
        let logs = Arc::clone(&interrupt.logs);
        let listen = async move {
            first.await;
            ask.send_replace(true);
            tokio::time::sleep(ECHO).await;
            let Ok(second) = signal::listen() else { return };
            say("stopping; Ctrl-C again ends at once");
            second.await;
            exit(logs.get())
        };
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || runtime.block_on(listen))?;
        Ok(interrupt)
    }

    /// Names a directory that even a second Ctrl-C must not leave behind.
    pub fn remove_on_exit(&self, dir: &Path) {
        self.logs.get_or_init(|| dir.to_owned());
    }

    pub fn is_asked(&self) -> bool {
        *self.asked.borrow()
    }

    /// Waits for the first Ctrl-C, which may have come already.
    pub async fn asked(&self) {
        let _ = self.asked.clone().wait_for(|&asked| asked).await;
    }
}

fn exit(logs: Option<&PathBuf>) -> ! {
    say("error: interrupted twice");
    if let Some(dir) = logs {
        // The logs are still open, and may add a file in the meantime.
        if !(0..3).any(|_| std::fs::remove_dir_all(dir).is_ok() || !dir.exists()) {
            say(&format!("the logs are left in {}; remove them", dir.display()));
        }
    }
    std::process::exit(1)
}

fn say(message: &str) {
    // With stderr gone, there is nobody to tell.
    let _ = writeln!(io::stderr(), "{message}");
}
