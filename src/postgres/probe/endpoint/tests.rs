use super::*;
use crate::postgres::ErrorKind;

fn load(text: &str, env: &[(&str, &str)]) -> Result<Vec<Endpoint>, Error> {
    let env = |name: &str| env.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
    let conninfo = Conninfo::parse(text)?.or_environment(env, env("HOME").map(Into::into))?;
    Ok(super::load(&conninfo)?.0)
}

fn names(text: &str) -> Vec<String> {
    load(text, &[]).unwrap().into_iter().map(|endpoint| endpoint.name).collect()
}

#[test]
fn both_forms_mean_the_same() {
    for text in [
        "postgresql://us%20er:p%40'%5C@db:6000/shop?connect_timeout=3&options=-c%20a%3Db",
        r"host=db port = 6000 user='us er' password=p@\'\\ dbname=shop connect_timeout=3
          options='-c a=b'",
    ] {
        let endpoint = load(text, &[]).unwrap().remove(0);
        let config = endpoint.config;
        assert_eq!(endpoint.name, "db port 6000");
        assert_eq!((config.get_user(), config.get_dbname()), (Some("us er"), Some("shop")));
        assert_eq!(config.get_password(), Some(&br"p@'\"[..]));
        assert_eq!(config.get_options(), Some("-c a=b"));
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(3)));
    }
}

#[test]
fn each_host_has_its_port() {
    assert_eq!(names("postgres://a:1,[::1],c:3"), ["a port 1", "::1 port 5432", "c port 3"]);
    assert_eq!(names("host=a,b port=7"), ["a port 7", "b port 7"]);
    assert_eq!(names("postgres://%2Frun%2Fdb/x"), ["/run/db port 5432"]);
    assert_eq!(names("postgres:///x?host=/run/db&port=1"), ["/run/db port 1"]);
    assert_eq!(names("hostaddr=127.0.0.1"), ["127.0.0.1 port 5432"]);
}

#[test]
fn the_environment_fills_only_the_gaps() {
    let env = [("PGPASSWORD", "secret"), ("PGUSER", "other"), ("PGPORT", "7")];
    let endpoint = load("postgres://me@db", &env).unwrap().remove(0);
    assert_eq!(endpoint.name, "db port 7");
    assert_eq!(endpoint.config.get_user(), Some("me"));
    assert_eq!(endpoint.config.get_password(), Some(&b"secret"[..]));
}

#[test]
fn only_the_weak_modes_may_go_without_tls() {
    for (mode, may) in [("disable", true), ("allow", true), ("prefer", true), ("require", false)] {
        let Endpoint { config, fallback, .. } =
            load("host=db", &[("PGSSLMODE", mode)]).unwrap().remove(0);
        let mut modes = [Some(config), fallback].into_iter().flatten().map(|c| c.get_ssl_mode());
        assert_eq!(modes.any(|mode| mode != config::SslMode::Require), may, "{mode}");
    }
}

#[test]
fn errors_say_what_is_wrong_and_never_quote_the_password() {
    for (text, hint) in [
        ("postgres://me:hunter2/x@db", "percent-encode"),
        ("postgres://me:12/hunter2@db", "percent-encode"),
        ("postgres://me:x@hunter2@db", "percent-encode"),
        ("postgres://me:hunter2%x@db", "percent-encode"),
        ("postgres://me:hunter2%00@db", "percent-encode"),
        ("postgres://me:hunter2%FF@db", "percent-encode"),
        ("postgres://me:hunter2@[::1", "malformed"),
        ("postgres://me:hunter2@db:99999", "invalid port"),
        ("mysql://me:hunter2@db?a=b", "neither"),
        ("password='hunter2", "quotes"),
        ("password=my hunter2", "quotes"),
        ("password=my hunter2=x", "after the password"),
        ("postgres://me:12?hunter2=x@db", "after the password"),
        ("host= password=hunter2", "host seems to hold a password"),
        ("host=postgres://me:hunter2@db", "host seems to hold a password"),
        ("postgres://db?sslrootcert=a.crt?password=hunter2", "sslrootcert seems to hold"),
        ("postgres://me:hunter2@db?sslmod=require", "sslmod"),
        ("password=hunter2 connect_timeout=soon", "invalid connect_timeout"),
        ("password=hunter2 host=a,b port=1,2,3", "different numbers"),
        ("password=hunter2 sslmode=verify", "verify-full"),
        ("host=db password=hunter2 sslmode=verify-ca", "set sslrootcert"),
        ("password=hunter2 sslmode=require sslrootcert=system", "needs sslmode=verify-full"),
        ("host=db password=hunter2 sslmode=require sslrootcert=Cargo.toml", "give a PEM file"),
        ("host=db password=hunter2 sslcert=Cargo.toml", "needs an sslkey"),
        ("scram_client_key=hunter2", "scram_client_key is not supported"),
        ("host=/run requirepeer=me", "requirepeer is not supported"),
    ] {
        let error = load(text, &[]).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{text}");
        assert!(error.to_string().contains(hint), "{text}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{text}: {error:?}");
    }
}

#[test]
fn no_string_panics() {
    let pieces = ["postgres://", "host", "port", "=", " ", "'", "\\", ",", ":", "@", "/", "?", "é"];
    let pieces = [&pieces[..], &["[", "]", "%", "&", "1"]].concat();
    let mut random = fastrand::Rng::with_seed(5);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..18)]).collect();
        accepted += usize::from(Conninfo::parse(&text).and_then(|c| c.hosts()).is_ok());
    }
    assert!(accepted > 1000);
}

#[test]
fn the_first_matching_line_has_the_password() {
    let file = "#db:*:*:*:comment\ndb:1:*:me\ndb:1:shop:me:a\\:b\\\\\n\\*:*:*:*:star\n*:*:*:me:any";
    assert_eq!(passfile::find(file, ["db", "1", "shop", "me"]).unwrap(), r"a:b\");
    assert_eq!(passfile::find(file, ["db", "2", "shop", "me"]).unwrap(), "any");
    assert_eq!(passfile::find(file, ["db", "1", "shop", "you"]), None);
}

#[test]
#[cfg(unix)]
fn a_password_file_is_used_only_if_it_is_private() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(".pgpass");
    fs::write(&path, "db:5432:me:me:secret").unwrap();
    for (mode, password) in [(0o600, Some(&b"secret"[..])), (0o644, None)] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let endpoints = load("host=db user=me", &[("HOME", home.path().to_str().unwrap())]);
        assert_eq!(endpoints.unwrap()[0].config.get_password(), password);
    }
}
