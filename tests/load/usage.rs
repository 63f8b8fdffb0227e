//! Flags that cannot work.

use crate::load;

#[test]
fn flags_that_cannot_work_are_refused_with_the_reason() {
    for (flags, reason) in [
        ("--policy 'ANY 3 (*)' --standbys 2", "needs 3 standbys, but only 2"),
        ("--policy 'ANY 2 (a, A)'", "needs 2 standbys, but only 1"),
        ("--policy a --standbys 0", "could ever commit: --policy"),
        ("--policy node-1", "needs double quotes: \"node-1\""),
        ("--in-memory --durability local", "has no disk"),
        ("--in-memory --direct-io", "--direct-io"),
        ("--pool 8", "--postgres"),
        ("--script a.sql", "--postgres"),
        ("--script a.sql --in-memory", "cannot be used with"),
        ("--clients 0", "--clients"),
        ("--clients 1,,2", "--clients"),
        ("--clients 1,1000001", "1..=1000000"),
        ("--duration 0s", "above zero"),
        ("--delay 9999years", "a year or less"),
        ("--warmup soon", "such as 20ms"),
        ("--rate 0", "from 1 to 1000M"),
        ("--rate 1000000001", "from 1 to 1000M"),
        ("--record-bytes 4194305", "0..=4194304"),
        ("--chart chart.png", "must end in .svg"),
        ("--standbys 0 --jitter 1ms", "--standbys 0 runs none"),
        ("--standbys 0 --kill-standby s1@1s", "--standbys 0 runs none"),
        ("--slow-standby 20ms", "such as s1=20ms"),
        ("--slow-standby a=1ms", "use one of s1, s2, s3"),
        ("--slow-standby s1=1ms --slow-standby S1=2ms", "twice"),
        ("--slow-standby s1=2s --jitter 1ms", "2s at most"),
        ("--kill-standby s1", "such as s1@2s"),
        ("--kill-standby s1@5s", "too late for --duration 5s"),
        ("--kill-standby s1@1s --kill-standby s1@2s", "s1@2s finds it dead"),
        ("--kill-standby s1@2s --restart-standby s1@1s", "s1@1s finds it running"),
        ("--switchover s1", "such as s1@2s"),
        ("--switchover a@1s", "use one of s1, s2, s3"),
        ("--switchover s1@5s", "too late for --duration 5s"),
        ("--switchover s1@1s --take-over s2@2s", "cannot be used with"),
        ("--switchover s1@1s --switchover s2@2s", "cannot be used multiple times"),
        ("--switchover s1@1s --in-memory", "cannot be used with"),
        ("--take-over s1@1s --in-memory", "cannot be used with"),
        ("--take-over s1@1s --standbys 0", "--standbys 0 runs none"),
        ("--take-over s1@1s --durability local", "--durability local does not promise"),
        ("--take-over s1@1s --policy=", "the empty policy does not promise"),
        ("--take-over s1@1s --kill-standby s1@2s", "needs s1 to stay up"),
        ("--take-over s1@1s --kill-standby s2@2s --restart-standby s2@3s", "cannot go with"),
        ("--take-over s1@1s --kill-standby s2@2s --kill-standby s3@3s", "too few standbys"),
        ("--switchover s1@1s --policy 'ANY 3 (*)'", "counts only by name"),
        ("--take-over s1@1s --policy 'ANY 2 (*)'", "which standbys * stood for"),
        ("--take-over a@1s --policy 'ANY 1 (a, b, c)' --kill-standby b@0s", "held by b alone"),
        ("--take-over a@1s --policy 'ANY 1 (a, b)' --kill-standby b@0s", "most of the standbys"),
        ("--switchover a@1s --policy 'FIRST 1 (a, b)' --kill-standby b@0s", "most of the standbys"),
    ] {
        let (code, stdout, stderr) = load(flags);
        assert_eq!((code, stdout.as_str()), (2, ""), "{flags}: {stderr}");
        assert!(stderr.contains(reason), "{flags}: {stderr}");
    }
}

#[test]
fn a_missing_directory_names_its_flag() {
    let dir = tempfile::tempdir().unwrap();
    let (code, _, stderr) = load(&format!("--dir '{}'", dir.path().join("missing").display()));
    assert!(code == 1 && stderr.contains("give --dir"), "{stderr}");
}
