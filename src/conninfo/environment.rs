//! The defaults that libpq takes from service files and environment variables.

use std::path::{Path, PathBuf};

use super::keys::{KEYS, resolve};
use super::{Conninfo, Error, Result, file};

type Settings = Vec<(&'static str, String)>;

impl Conninfo {
    /// Fills the gaps from the service's definition, and then from the variables that `env` reads.
    /// Default files are looked for in `home` from now on. This may block.
    pub(crate) fn or_environment(
        mut self,
        env: impl Fn(&str) -> Option<String>,
        home: Option<PathBuf>,
    ) -> Result<Conninfo> {
        let service = self.settings.get("service").cloned().or_else(|| env("PGSERVICE"));
        let service = service.map(|name| find_service(&name, &env, home.as_deref())).transpose()?;
        let variables = KEYS.iter().filter_map(|&(key, variable, _)| Some((key, env(variable?)?)));
        let required = env("PGREQUIRESSL").filter(|value| value.starts_with('1'));
        let required = required.map(|_| ("sslmode", "require".to_owned()));
        for (key, value) in service.into_iter().flatten().chain(variables).chain(required) {
            self.settings.entry(key).or_insert(value);
        }
        Conninfo { home, ..self }.check()
    }
}

/// Looks for a service in the user's file, and then in the system's.
fn find_service(
    name: &str,
    env: impl Fn(&str) -> Option<String>,
    home: Option<&Path>,
) -> Result<Settings> {
    let existing = |path: PathBuf| path.exists().then_some(path);
    let own = env("PGSERVICEFILE").map(PathBuf::from);
    let own = own.or_else(|| existing(home?.join(".pg_service.conf")));
    let shared = env("PGSYSCONFDIR").and_then(|d| existing(Path::new(&d).join("pg_service.conf")));
    for path in own.into_iter().chain(shared) {
        let unusable = |why: String| {
            Error::new(format_args!("cannot use the service file {}: {why}", path.display()))
        };
        let bytes = file::read(&path).map_err(|error| unusable(error.to_string()))?;
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim).zip(1..);
        if lines.any(|(line, _)| line.starts_with(&format!("[{name}]"))) {
            let setting = |(line, number): (&str, u64)| {
                let pair = line.split_once('=').and_then(|(key, value)| resolve(key, value));
                pair.filter(|(key, _)| *key != "service")
                    .ok_or_else(|| unusable(format!("line {number} is not a known KEY=VALUE")))
            };
            let section = lines.take_while(|(line, _)| !line.starts_with('['));
            let pairs = section.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
            return pairs.map(setting).collect();
        }
    }
    Err(Error::new(
        "the service is not defined; check ~/.pg_service.conf, PGSERVICEFILE and PGSYSCONFDIR",
    ))
}
