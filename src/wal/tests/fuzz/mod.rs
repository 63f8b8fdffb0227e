//! The fuzz harnesses of the log's files.
//!
//! That of recovery writes a log through several crashes, damages its files, and then opens or
//! rewinds it. It judges the outcome twice: by what the writer had been promised, and by the
//! recovery table, which [`table`] applies to the same bytes.

mod damage;
mod faults;
mod history;
mod image;
mod rewind;
pub(crate) mod small_files;
mod table;

use self::faults::interrupt;
use self::history::Past;
use self::image::{Files, Image};
use self::table::Verdict;
use super::*;
use crate::fuzz::{Input, reach};
use crate::wal::View;
use crate::wal::format::control::{Control, State};
use crate::wal::inspect::inspect_in;

pub(crate) fn recovery(input: &mut Input<'_>) {
    // These choices come first, so that a long history cannot use up the input before them.
    let plot = &mut Input::new(input.bytes(96));
    let disk = Memory::new(plot.below(256) as u64);
    let past = Past::write(&disk, input);
    // Checksums guard against faults. Whoever makes them anew can make the log say anything.
    let (is_forged, rewinds) = (plot.one_in(4), plot.one_in(3));
    for _ in 0..plot.pick(&[0, 0, 1, 1, 1, 2, 3, 4]) {
        if is_forged && !plot.one_in(3) {
            damage::forge(&disk, &past, plot);
        } else {
            damage::rot(&disk, &past, plot);
        }
    }
    if rewinds {
        rewind::rewind(&disk, &past, is_forged, plot);
    } else {
        look(&disk, Some(&past).filter(|_| !is_forged), plot);
        reopen(&disk, &past, is_forged, plot);
    }
}

/// Reads the log with no writer, from any position.
fn look(disk: &Memory, past: Option<&Past>, input: &mut Input<'_>) {
    let Ok(view) = View::open_in(&disk.dir()) else { return };
    let from = input.number(&[0, view.start().get() + 1000, view.end().get()]);
    if let Ok(mut reader) = view.read_records(from) {
        let (records, _) = read_some(&mut reader);
        past.inspect(|past| past.assert_wrote(&records));
    }
}

fn reopen(disk: &Memory, past: &Past, is_forged: bool, input: &mut Input<'_>) {
    let (options, damaged) = (past.options.clone().promote(true), disk.files());
    let verdict = table::verdict(&damaged);
    let sound = inspect_in(&disk.dir()).ok().filter(|report| report.damage.is_empty());
    // Unless the files are on the disk already, a power cut may rightly change the verdict.
    while !is_forged && past.lost_power && input.one_in(2) {
        if let Err(Error::Io { .. }) = interrupt(disk, input, || options.open_in(&disk.dir())) {
            reach("an interrupted recovery");
        }
    }

    let wal = match options.open_in(&disk.dir()) {
        Ok(wal) => wal,
        Err(error) => {
            reach("a refusal");
            if !is_forged {
                assert!(!matches!(verdict, Some(Verdict::Ends(_))), "{verdict:?}, but: {error}");
                assert!(sound.is_none(), "inspect found no damage, but: {error}");
                assert!(damaged != past.files, "nothing was damaged, but: {error}");
                assert!(damaged == disk.files(), "files were changed, but: {error}");
            }
            return;
        }
    };
    let Some(Verdict::Ends(tail)) = verdict else { panic!("{verdict:?}, but the log opened") };
    assert_eq!(wal.end().get(), tail.start);
    let recovered = disk.files();
    assert_tidy(&recovered, wal.end());
    assert_saved(&damaged, &recovered, wal.end());

    let (records, error) = read_some(&mut wal.read_records(Lsn::ZERO).unwrap());
    if let Some(report) = sound {
        reach(if report.torn_tail.is_some() { "a torn tail" } else { "a clean end" });
        assert!(error.is_none(), "inspect found no damage, but: {error:?}");
        assert_eq!((report.records, report.end), (records.len() as u64, wal.end()));
        assert_eq!(report.torn_tail.map_or(tail.start, |tail| tail.end.get()), tail.end);
    }
    match (is_forged, &error) {
        (true, _) => reach("a forged log that opens"),
        (false, Some(_)) => reach("damage that a reader finds"),
        (false, None) => assert!(records == past.between(wal.start()..wal.end())),
    }
    if !is_forged {
        past.assert_wrote(&records);
        past.assert_may_end_at(wal.end(), &damaged);
    }

    // Whatever recovery decided, it stands, and nothing that it cleared comes back.
    if !is_forged && input.one_in(2) {
        return assert_durable(disk);
    }
    let added = (wal.commit_blocking("more").unwrap(), b"more".to_vec());
    if input.one_in(2) {
        disk.cut_power();
    }
    drop(wal);
    let wal = match options.open_in(&disk.dir()) {
        // A forged window may have been narrower than ours, and have hidden damage.
        Err(Error::Damaged(_)) if is_forged && error.is_some() => return,
        opened => opened.unwrap(),
    };
    assert_eq!(drain(&mut wal.read_records(added.0.start).unwrap()), std::slice::from_ref(&added));
    let (again, error_again) = read_some(&mut wal.read_records(Lsn::ZERO).unwrap());
    if error.is_none() && !is_forged {
        assert!(error_again.is_none(), "{error_again:?}");
        assert!(again == [records, vec![added]].concat());
    } else {
        assert!(again.starts_with(&records));
    }
}

/// Checks the files that a recovery or a rewind has just left: they hold the log and nothing else.
fn assert_tidy(files: &Files, end: Lsn) {
    let image = Image::new(files).unwrap();
    let (control, end) = (&image.control, end.get());
    assert_eq!(control.synced, end);
    assert_eq!(image.tail_end(end), end, "bytes are left beyond the end");
    let kept = image.base(control.start)..=image.base(end);
    assert!(!image.has_lost_bytes(end..end + 1), "the last segment is short");
    assert!(image.bases().all(|base| kept.contains(&base)), "a segment is left outside the log");
}

/// Cuts the power under a log that has just been opened, which must change no byte of it.
fn assert_durable(disk: &Memory) {
    let log = || {
        let files = disk.files();
        let image = Image::new(&files).unwrap();
        let Control { start, synced, .. } = image.control;
        let sizes = files.iter().filter(|(name, _)| name.ends_with(".wal"));
        let sizes: Vec<_> = sizes.map(|(name, bytes)| (name.clone(), bytes.len())).collect();
        // Beyond the end, zeros and stale sectors are the same.
        (sizes, image.read_or_zero(image.base(start)..synced), image.tail_end(synced))
    };
    let shown = log();
    disk.cut_power();
    assert!(log() == shown, "a power cut has changed what recovery left");
}

/// Checks that a tail file has all that the log held from `from` on.
fn assert_saved(before: &Files, after: &Files, from: Lsn) {
    let (image, from) = (Image::new(before).unwrap(), from.get());
    // In this state the tail was saved before, and part of it may have been cleared since.
    if image.control.state == State::Cutting {
        return;
    }
    let given_up = image.read_or_zero(from..image.tail_end(from));
    let mut tails = after.iter().filter(|(name, _)| name.ends_with(".tail"));
    let is_saved = given_up.is_empty() || tails.any(|(_, tail)| tail.starts_with(&given_up));
    assert!(is_saved, "no tail file has the {} bytes from {from:X}", given_up.len());
}

#[test]
fn any_damage_is_refused_or_recovered_from() {
    let milestones = [
        "a refusal",
        "a torn tail",
        "a clean end",
        "a forged log that opens",
        "damage that a reader finds",
        "rot that passes for a tear",
        "damage below the synced position",
        "a segment that has lost bytes",
        "a header beyond the window",
        "a payload beyond the window",
        "an interrupted recovery",
        "damage in a reused segment",
        "a torn tail in a reused segment",
        "a clean end in a reused segment",
        "a rewind",
        "an interrupted rewind",
    ];
    crate::fuzz::run_seeded(recovery, 1000, &milestones);
}
