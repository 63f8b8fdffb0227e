//! The bytes themselves.

use super::*;
use crate::wal::LogId;
use crate::wal::format::control::Control;
use crate::wal::format::envelope;
use crate::wal::format::record::{Framing, Header};
use crate::wal::format::verify::Verifier;

const HEADER: Header = Header { len: 5, begins_unit: true, ends_unit: false, payload_crc: 7 };

#[test]
fn a_header_is_valid_only_in_its_own_log_and_place() {
    let framing = Framing::new(LogId(1), 100);
    let bytes = framing.encode(800, HEADER);
    assert_eq!(framing.decode(800, &bytes), Some(HEADER));
    assert_eq!(framing.decode(808, &bytes), None);
    assert_eq!(Framing::new(LogId(2), 100).decode(800, &bytes), None);
    assert_eq!(framing.with_limit(4).decode(800, &bytes), None);
}

#[test]
fn the_verifier_takes_any_split_and_finds_any_flipped_bit() {
    let (_, wal) = fresh();
    wal.append_unit_blocking(&["", "eleven byte", "eight by"]).unwrap();
    wal.append_blocking("").unwrap();
    let bytes = stream(&wal, at(0)..wal.end());
    let verify = |bytes: &[u8], piece: usize| {
        let mut verifier = Verifier::new(wal.writer().source.framing(), FIRST_LSN);
        for mut piece in bytes.chunks(piece) {
            while !piece.is_empty() {
                verifier.take_unit(&mut piece).ok()?;
            }
        }
        Some((verifier.records(), Lsn::new(verifier.units_end())))
    };
    for piece in 1..=bytes.len() {
        assert_eq!(verify(&bytes, piece), Some((4, wal.end())));
    }
    for bit in 0..bytes.len() * 8 {
        let mut bytes = bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(verify(&bytes, 7), None, "bit {bit}");
    }
}

#[test]
fn the_stream_does_not_depend_on_segment_size_or_io_mode() {
    let write = |options: Options| {
        let disk = Memory::new(9);
        let wal = options.open_in(&disk.dir()).unwrap();
        commit_many(&wal, 50);
        let files = disk.files().into_iter().filter(|(name, _)| name.ends_with(".wal"));
        let bytes: Vec<u8> = files.flat_map(|(_, bytes)| bytes).take(50 * 256).collect();
        assert!(bytes == stream(&wal, at(0)..wal.end()), "files are plain slices of the stream");
        bytes
    };
    assert!(write(tiny()) == write(tiny().segment_bytes(1 << 16).direct_io(true)));
}

#[test]
fn a_forged_length_is_damage_and_not_an_allocation() {
    let (disk, wal) = fresh();
    commit_many(&wal, 40);
    let forged =
        wal.writer().source.framing().encode(FIRST_LSN, Header { len: u32::MAX, ..HEADER });
    disk.corrupt(&segment_of(at(0)).0, |bytes| bytes[..16].copy_from_slice(&forged));
    let allocated = allocation_counter::measure(|| {
        assert_eq!(damage(wal.read_records(0).unwrap().read_blocking().err()).offset, 0);
    });
    assert!(allocated.bytes_max < 1 << 20);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (disk, _) = fresh();
    disk.corrupt("control", |bytes| {
        bytes[8] = 4;
        let (covered, crc) = bytes.split_last_chunk_mut().unwrap();
        *crc = crc32c::crc32c(covered).to_le_bytes();
    });
    assert_eq!(
        tiny().open_in(&disk.dir()).unwrap_err().to_string(),
        "memory/control has format version 4, and this release reads up to version 3; \
         upgrade commitwait"
    );
}

#[test]
fn any_damage_to_the_control_file_is_an_error() {
    let (disk, _) = fresh();
    let good = disk.files()["control"].clone();
    for index in 0..good.len() {
        for change in [|bytes: &mut Vec<u8>, index: usize| bytes[index] ^= 1, Vec::truncate] {
            disk.corrupt("control", |bytes| {
                bytes.clone_from(&good);
                change(bytes, index);
            });
            assert!(damage(tiny().open_in(&disk.dir()).err()).path.ends_with("control"));
        }
    }
}

#[test]
fn no_field_of_a_control_file_causes_a_panic_or_a_hang() {
    let values = [0, 1, 2, 8, 4097, FIRST_LSN + 8, 1 << 62, u64::MAX - 7, u64::MAX];
    let mut refusals = 0;
    for (field, value) in (0..18).flat_map(|field| values.map(|value| (field, value))) {
        let (disk, wal) = fresh();
        commit_many(&wal, 3);
        drop(wal);
        let mut body = disk.dir().require_control().unwrap().encode();
        body[field * 8..][..8].copy_from_slice(&u64::to_le_bytes(value));
        disk.corrupt("control", |bytes| *bytes = envelope::wrap(&body));

        let report = crate::wal::inspect::inspect_in(&disk.dir());
        assert_eq!(report.is_ok(), Control::decode(&body).is_some());
        refusals += u32::from(tiny().open_in(&disk.dir()).is_err());
    }
    assert!(refusals > 100);
}

#[test]
fn a_side_file_is_old_or_new_after_a_power_cut_and_is_checksummed() {
    for op in 0..8 {
        let disk = Memory::new(op);
        let wal = open(&disk);
        assert_eq!(disk.dir().load_side("policy.meta").unwrap(), None);
        wal.writer().store_side("policy.meta", b"old", false).unwrap();
        disk.inject(op, crate::wal::storage::memory::Fault::Halt);
        let stored = wal.writer().store_side("policy.meta", b"new", false).is_ok();
        disk.cut_power();

        let file = disk.dir().load_side("policy.meta").unwrap().unwrap();
        assert!(!file.is_copy && (file.body == b"new" || (file.body == b"old" && !stored)));
        disk.restore(disk.files());
        assert!(disk.dir().load_side("policy.meta").unwrap().unwrap().is_copy);
        disk.corrupt("policy.meta", |bytes| bytes[13] ^= 1);
        assert!(damage(disk.dir().load_side("policy.meta").err()).path.ends_with("policy.meta"));
    }
}
