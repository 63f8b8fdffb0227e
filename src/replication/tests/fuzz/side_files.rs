//! A primary that starts from any side files, of this format or of the one before.

use super::super::{Host, listen, soon, tiny};
use super::simulate;
use crate::fuzz::{Input, reach};
use crate::replication::{Error, Primary, StreamKind};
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
    simulate(async || {
        let host = Host::new(1);
        let policy = if input.one_in(2) {
            store_format_2(&host, input)
        } else {
            store_format_3(&host, input).await
        };
        let side_files =
            || Vec::from_iter(host.disk.files().into_iter().filter(|it| it.0.ends_with(".meta")));
        let before = side_files();
        match open(&host).await {
            Ok(primary) => {
                reach("side files that are read");
                // Above all, a file that cannot be read must not pass for the empty policy.
                policy.inspect(|policy| assert_eq!(&Some(primary.policy()), policy));
                if primary.status().name.is_none() && !primary.policy().is_none() {
                    assert_eq!(
                        primary.released(Mode::Flush),
                        Lsn::ZERO,
                        "a file has released commits"
                    );
                }
                let summary = |it: &Primary| {
                    (
                        it.policy(),
                        Vec::from_iter(
                            it.status().slots.into_iter().map(|slot| (slot.name, slot.restart)),
                        ),
                    )
                };
                let opened = summary(&primary);
                primary.trim(Lsn::MAX).await.unwrap();
                soon(primary.shutdown()).await.unwrap();
                assert_eq!(summary(&open(&host).await.unwrap()), opened);
            }
            Err(error) if error.to_string().contains(".meta") => {
                reach("side files that are refused");
                assert!(side_files() == before, "a file was changed");
            }
            // An edit can make a sound state that is not a primary's.
            Err(error) => assert!(policy.is_none(), "the error blames no file: {error}"),
        }
    });
}

/// Returns `Some` of the policy that the files hold, which is `None` if it is damaged.
fn store_format_2(host: &Host, input: &mut Input<'_>) -> Option<Option<Policy>> {
    let id = tiny().open_in(&host.disk.dir()).unwrap().id();
    let standing = format!(
        "{id} name - promised 1 led 1 policies 1 1 2 2 1 - 'a' 1 - 'ANY 1 (b)' promises 0 membership \
         counts admitted 1 'b' rewinds 0"
    );
    let mut store = |name, bodies: &[&str]| {
        let file = wrap(2, input.text(bodies).as_bytes(), input);
        put(&host.disk, name, &file);
        file
    };
    let policy = store("policy.meta", &POLICIES);
    store("slots.meta", &SLOTS);
    store("released.meta", &RELEASED);
    if policy.len() % 3 == 0 {
        store("standing.meta", &[&standing]);
        return None;
    }
    Some(unwrap(&policy).and_then(|(_, body)| str::from_utf8(body).ok()?.parse().ok()))
}

async fn store_format_3(host: &Host, input: &mut Input<'_>) -> Option<Option<Policy>> {
    let primary = host.lead(host.primary("ANY 2 (a, b, c)").name("a")).await;
    primary.create_slot("l", StreamKind::Logical).await.unwrap();
    primary.shutdown().await.unwrap();
    let (dir, name) = (host.disk.dir(), input.pick(&["node.meta", "progress.meta"]));
    let body = String::from_utf8(dir.load_side(name).unwrap().unwrap().body).unwrap();
    dir.store_side(name, input.text(&[body]).as_bytes()).unwrap();
    None
}

/// Opens the primary with no policy, so that the stored one is read.
async fn open(host: &Host) -> Result<Primary, Error> {
    let primary = host.bare_primary().listen(listen()).open().await?;
    host.drive_each_log(&primary.tenure().node);
    Ok(primary)
}

#[test]
fn any_side_file_is_read_exactly_or_refused() {
    let milestones = ["side files that are read", "side files that are refused"];
    crate::fuzz::run_seeded(side_files, 200, &milestones);
}

/// The policy's text would be taken for a stamp, and what was left of it for the empty policy.
#[test]
fn an_old_side_file_that_claims_a_stamp_is_refused() {
    simulate(async || {
        let host = Host::new(1);
        drop(tiny().open_in(&host.disk.dir()).unwrap());
        put(&host.disk, "policy.meta", &wrap(3, b"a, b", &mut Input::new(&[])));
        let error = open(&host).await.unwrap_err();
        assert!(error.to_string().contains("policy.meta makes no sense"), "{error}");
    });
}
