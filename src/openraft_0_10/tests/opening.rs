//! What opening accepts, and what it refuses.

use super::*;

/// Returns the error of opening a log that holds `records`, and checks that it still holds them.
fn refusal(records: &[&[u8]]) -> Error {
    let disk = Memory::new(0);
    let open = || tiny().open_as(&disk.dir(), LogKind::Shards).unwrap();
    let end = open().commit_unit_blocking(records).unwrap().end;
    let error = Driver::open_with(&disk, &tiny()).err().unwrap();
    assert_eq!(open().end(), end);
    error
}

#[test]
fn the_log_of_another_program_is_refused() {
    for record in [&b"set x = 1"[..], b"", b"\xC1\x01", b"\xC1\x01\x01short", b"\xC1\x01\x09"] {
        let text = refusal(&[record]).to_string();
        assert!(text.contains("another program wrote the record at 0/40000000"), "{text}");
    }
}

#[test]
fn a_later_format_is_refused_by_its_number() {
    let error = refusal(&[b"\xC0shard\x02anything"]);
    assert!(matches!(error, Error::NewerFormat { found: 2, supported: 1, .. }), "{error}");
}

#[test]
fn a_log_that_someone_else_has_trimmed_is_refused() {
    for purges in [false, true] {
        let (disk, mut driver) = fresh();
        driver.save_vote(1).unwrap();
        driver.append(entries(1, 0..50)).unwrap();
        let middle = driver.wal.end();
        driver.append(entries(1, 50..60)).unwrap();
        if purges {
            driver.purge(log_id(1, 20)).unwrap();
        }
        driver.flush();
        driver.wal.trim_blocking(middle).unwrap();
        drop(driver);
        let error = Driver::open_with(&disk, &tiny()).err().unwrap();
        assert!(error.to_string().contains("another program trimmed"), "{error}");
    }
}

#[test]
fn damage_anywhere_in_the_log_is_refused() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..100)).unwrap();
    drop(driver);
    disk.corrupt("0000000040001000.wal", |bytes| bytes[200] ^= 1);
    assert!(matches!(Driver::open_with(&disk, &tiny()), Err(Error::Damaged(_))));
}

#[test]
fn an_entry_is_decoded_when_it_is_read_and_not_on_opening() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..1)).unwrap();
    driver.store.shard().append_blocking(b"\xC1").unwrap();
    drop(driver);

    let driver = Driver::open(&disk);
    assert_eq!(driver.read(..1).unwrap(), entries(1, 0..1));
    let error = driver.read(1..).unwrap_err();
    assert!(error.to_string().starts_with("cannot decode entry 1"), "{error}");
}

#[test]
fn opening_finishes_the_trim_that_a_crash_prevented() {
    let (disk, mut driver) = fresh();
    driver.append(entries(1, 0..200)).unwrap();
    driver.flush();
    // The power is cut when the trim is about to store the log's new start.
    let machine = disk.clone();
    disk.before_each(move |_, name| {
        if name == "control.tmp" {
            machine.cut_power();
        }
    });
    driver.purge(log_id(1, 198)).unwrap_err();
    disk.clear_hook();

    assert!(disk.used_bytes() > 12 * TINY);
    assert_eq!(Driver::open(&disk).read(..).unwrap(), entries(1, 199..200));
    assert!(disk.used_bytes() < 5 * TINY, "{} bytes are left", disk.used_bytes());
}
