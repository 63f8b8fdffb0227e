//! Cutting off the damage is how an operator gets a log to open again.

use super::super::*;
use super::faults::interrupt;
use super::history::Past;
use super::table::{self, Verdict};
use super::{assert_saved, assert_tidy};
use crate::fuzz::{Input, reach};
use crate::wal::Role;
use crate::wal::cut::cut;
use crate::wal::tail::Reason;

pub(super) fn rewind(disk: &Memory, past: &Past, is_forged: bool, input: &mut Input<'_>) {
    let (to, before) = (Lsn::new(past.somewhere(input)), disk.files());
    let rewind = || cut(&disk.dir(), to, Reason::Rewind);
    if is_forged {
        return drop(rewind());
    }
    // Where the log ends, if nothing has harmed it.
    let sound_end = match table::verdict(&before) {
        Some(Verdict::Ends(tail)) if before == past.files => Some(Lsn::new(tail.start)),
        _ => None,
    };

    if sound_end.is_some_and(|end| to < end) && input.one_in(8) {
        // All that a primary holds counts as confirmed, and only an operator may cut that off.
        assert!(cut(&disk.dir(), to, Reason::Unconfirmed).is_err() && before == disk.files());
    } else if let Some(old_end) = sound_end.filter(|_| past.lost_power && !input.one_in(4)) {
        _ = interrupt(disk, input, rewind);
        let after = disk.files();
        if open(disk, past) != old_end {
            reach("an interrupted rewind");
            assert_eq!(open(disk, past), to);
            assert_saved(&before, &after, to);
        }
    } else if let Err(error) = rewind() {
        let in_log = |end| (Lsn::new(past.control.start)..=end).contains(&to);
        assert!(!(sound_end.is_some_and(in_log) && past.is_boundary(to)), "{error}");
        assert!(before == disk.files(), "files were changed, but: {error}");
    } else {
        reach("a rewind");
        assert!(past.is_boundary(to), "no unit ends at {to}");
        disk.cut_power();
        let after = disk.files();
        assert_tidy(&after, to);
        assert_saved(&before, &after, to);
        let control = disk.dir().require_control().unwrap();
        assert_eq!((control.role, control.cuts), (Role::Standby, past.control.cuts + 1));
        assert!(control.epochs.iter().all(|epoch| epoch.start <= to), "{control:?}");
        sound_end.inspect(|&end| assert_eq!(control.rewinds, u64::from(to < end)));
        assert_eq!(open(disk, past), to);
    }
}

/// Opens the log, checks its records, and returns its end.
fn open(disk: &Memory, past: &Past) -> Lsn {
    let wal = past.options.clone().promote(true).open_in(&disk.dir()).unwrap();
    past.assert_wrote(&read_some(&mut wal.read_records(Lsn::ZERO).unwrap()).0);
    wal.end()
}
