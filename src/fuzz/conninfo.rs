//! The harness of connection settings. It only parses: it connects nowhere, and reads no file and no
//! environment variable.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Input, reach};
use crate::conninfo::{Conninfo, passfile};

const EXAMPLES: [&str; 7] = [
    "",
    "host=db1,db2 port=5432,6000 user=me dbname='my db' connect_timeout=5",
    r"hostaddr=10.0.0.1,::1 password='it\'s \\' sslmode = verify-full sslrootcert=ca.pem",
    "host=/run/postgresql requiressl=1 target_session_attrs=any keepalives_idle=30",
    "postgres://me:p%40ss:w@db1:6000,[::1]/db?application_name=a%20b&ssl=true",
    "postgresql://?host=%2Ftmp&port=1&options=-c%20a%3Db",
    "postgres://db1?service=main&sslcert=me.pem&sslkey=me.key",
];

pub(super) fn conninfo(input: &mut Input<'_>) {
    let text = input.text(&EXAMPLES);
    match input.below(4) {
        0 | 1 => both_forms_agree(&text),
        2 => a_password_stays_a_password(&text, input),
        _ => a_password_file_gives_back_its_line(&text, input),
    }
}

/// Whatever is accepted means the same when it is written again in either form.
fn both_forms_agree(text: &str) {
    let Ok(parsed) = Conninfo::parse(text) else { return reach("a refusal") };
    reach("settings");
    assert!(parsed.hosts().ok().is_none_or(|hosts| !hosts.is_empty()), "{text:?}");
    #[cfg(feature = "replication")]
    if let Ok(url) = text.parse::<crate::replication::Url>() {
        let shown = Conninfo::parse(&url.to_string()).ok().and_then(|shown| shown.hosts().ok());
        let places = |hosts: Vec<crate::conninfo::Host>| {
            hosts.into_iter().map(|host| (host.name, host.port))
        };
        assert!(places(shown.expect(text)).eq(places(parsed.hosts().unwrap())), "{text:?}");
    }

    let pairs = pairs(&parsed);
    for again in forms(&pairs) {
        let again = Conninfo::parse(&again).unwrap_or_else(|error| panic!("{again:?}: {error}"));
        assert_eq!(self::pairs(&again), pairs, "{text:?}");
    }
}

/// No password, however it looks, adds a setting or shows in an error.
fn a_password_stays_a_password(password: &str, input: &mut Input<'_>) {
    let key = input.pick(&["user", "port", "sslmode", "host", "misspelt"]);
    let value = input.text(&["me", "5432", "require"]);
    let with = |password| forms(&[("password", password), (key, &value)]);
    for (text, usual) in with(password).zip(with("secret")) {
        match (Conninfo::parse(&text), Conninfo::parse(&usual)) {
            (Ok(parsed), Ok(usual)) => {
                reach("a password");
                assert_eq!(parsed.get("password").unwrap_or_default(), password);
                assert!(
                    parsed.keys().all(|key| key == "password" || parsed.get(key) == usual.get(key))
                );
            }
            (Err(error), Err(usual)) => assert_eq!(error.to_string(), usual.to_string()),
            _ => panic!("the password decides whether {text:?} is accepted"),
        }
    }
}

fn a_password_file_gives_back_its_line(text: &str, input: &mut Input<'_>) {
    let other_lines =
        input.text(&["", "# a comment\n\n*:*:*:you:other\n", "db1:5432:db:me:first\n"]);
    let (user, password) = (input.text(&["me", r"a:b\"]), text);
    let wanted = ["db1", "5432", "db", &user];
    if [&user, password].iter().any(|field| field.contains(['\r', '\n'])) {
        return;
    }
    let escape = |field: &str| field.replace('\\', r"\\").replace(':', r"\:");
    let newline = input.pick(&["\n", "\r\n"]);
    let other_lines = format!("{other_lines}{newline}");
    let file = format!("{other_lines}db1:*:db:{}:{}{newline}", escape(&user), escape(password));
    let expected = passfile::find(&other_lines, wanted).unwrap_or_else(|| password.to_owned());
    assert_eq!(passfile::find(&file, wanted), Some(expected), "{file:?}");
    reach("a password file");
}

fn pairs(conninfo: &Conninfo) -> Vec<(&'static str, &str)> {
    conninfo.keys().filter_map(|key| Some((key, conninfo.get(key)?))).collect()
}

/// `pairs` as `key=value` and, unless one has a NUL, which a URL cannot hold, as a URL.
fn forms(pairs: &[(&str, &str)]) -> impl Iterator<Item = String> + use<> {
    let (mut plain, mut url) = (String::new(), String::from("postgres://?"));
    for (key, value) in pairs {
        plain += &format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
        url += &format!("{key}={}&", utf8_percent_encode(value, NON_ALPHANUMERIC));
    }
    let has_nul = plain.contains('\0');
    [plain].into_iter().chain((!has_nul).then_some(url))
}

#[test]
fn any_settings_are_read_or_refused() {
    super::run_seeded(conninfo, 500, &["settings", "a refusal", "a password", "a password file"]);
}
