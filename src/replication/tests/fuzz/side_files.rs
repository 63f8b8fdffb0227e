//! A primary that starts from any `policy.meta`, `slots.meta` and `released.meta`.

use std::collections::BTreeMap;

use super::super::{FIRST, Host, soon, tiny};
use super::simulate;
use crate::fuzz::{Input, reach};
use crate::replication::{Error, Primary};
use crate::wal::format::VERSION;
use crate::wal::tests::fuzz::small_files::{put, unwrap, wrap};
use crate::{Lsn, Mode, Policy};

const POLICIES: [&str; 4] = ["a, b", "", "ANY 2 (a, b, *)", r#"FIRST 1 ("é ""b""")"#];
const SLOTS: [&str; 3] = [
    "l logical 0/40000000 - 0\np physical 0/40000400 0/40000000 -\n",
    "",
    "a physical 0/40000000 - 7\n",
];
const RELEASED: [&str; 2] = ["0/0 0/0", "0/40000400 0/40000000"];

pub(crate) fn side_files(input: &mut Input<'_>) {
    let host = Host::new(1);
    drop(tiny().open_in(&host.disk.dir()).unwrap());
    let policy = wrap(input.text(&POLICIES).as_bytes(), input);
    let slots = wrap(input.text(&SLOTS).as_bytes(), input);
    let released = wrap(input.text(&RELEASED).as_bytes(), input);
    let files = [("policy.meta", &policy), ("slots.meta", &slots), ("released.meta", &released)];
    files.iter().for_each(|(name, bytes)| put(&host.disk, name, bytes));
    let stored_policy = text(&policy).and_then(|text| text.parse::<Policy>().ok());

    simulate(async || match open(&host).await {
        Ok(primary) => {
            reach("side files that are read");
            // Above all, a file that cannot be read must not pass for the empty policy.
            assert_eq!(Some(primary.policy()), stored_policy);
            assert!(text(&released).is_some(), "released.meta is damaged");
            assert_eq!(primary.released(Mode::Flush), Lsn::ZERO, "a file has released commits");
            let stored_slots = restarts(&text(&slots).expect("slots.meta is damaged"));
            assert_eq!(slots_of(&primary), stored_slots);

            primary.trim(Lsn::MAX).await.unwrap();
            soon(primary.shutdown()).await.unwrap();
            let primary = open(&host).await.unwrap();
            assert_eq!((Some(primary.policy()), slots_of(&primary)), (stored_policy, stored_slots));
        }
        Err(error) => {
            reach("side files that are refused");
            let is_edited = |file, sound: &[&str]| text(file).is_none_or(|t| !sound.contains(&&*t));
            let culprits = [
                ("policy", stored_policy.is_none()),
                ("slots", is_edited(&slots, &SLOTS)),
                ("released", is_edited(&released, &RELEASED)),
            ];
            let message = error.to_string();
            let is_named = culprits.iter().any(|&(file, is_bad)| is_bad && message.contains(file));
            assert!(is_named, "the error blames no file that is wrong: {message}");
            // A sound `released.meta` may have been lowered to the log's end before the refusal.
            let mut kept = files[..if text(&released).is_some() { 2 } else { 3 }].iter();
            let now = host.disk.files();
            assert!(kept.all(|(name, bytes)| now[*name] == **bytes), "a file was changed");
        }
    });
}

/// Opens the primary with no policy, so that the stored one is read.
async fn open(host: &Host) -> Result<Primary, Error> {
    let primary = host.bare_primary().open().await?;
    tokio::spawn(host.clone().drive(primary.wal().clone()));
    Ok(primary)
}

/// The body of a file whose wrapping is sound and of a version that we know.
fn text(file: &[u8]) -> Option<String> {
    let (_, body) = unwrap(file).filter(|&(version, _)| version <= VERSION)?;
    Some(String::from_utf8_lossy(body).into_owned())
}

/// The name and the position on each line of a file that the primary has accepted.
fn restarts(text: &str) -> BTreeMap<String, Lsn> {
    let slot = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let restart = match fields[2].parse().unwrap() {
            restart if restart <= FIRST => restart,
            // The log is empty. One of our standbys resumes from its end, and other slots are lost.
            _ if fields[4] == "-" => FIRST,
            _ => Lsn::ZERO,
        };
        (fields[0].to_owned(), restart)
    };
    text.lines().map(slot).collect()
}

fn slots_of(primary: &Primary) -> BTreeMap<String, Lsn> {
    primary.status().slots.into_iter().map(|slot| (slot.name, slot.restart)).collect()
}

#[test]
fn any_side_file_is_read_exactly_or_refused() {
    let milestones = ["side files that are read", "side files that are refused"];
    crate::fuzz::run_seeded(side_files, 200, &milestones);
}
