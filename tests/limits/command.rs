//! The ranges of the command's flags.

use std::process::Command;

use crate::assert_says;

#[test]
fn each_flag_of_load_is_accepted_to_the_end_of_its_range() {
    // The flags are checked first, and then this policy, which ends the run before it costs much.
    let refusal = |flag, value| {
        let mut load = Command::new(env!("CARGO_BIN_EXE_commitwait"));
        let output = load.args(["load", "--in-memory", "--policy", "2 (a)", flag, value]).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(2), "{flag} {value}");
        String::from_utf8(output.stderr).unwrap()
    };
    for (flag, most, next, limit) in [
        ("--clients", "1000000", "1000001", "1..=1000000"),
        ("--standbys", "1024", "1025", "0..=1024"),
        ("--record-bytes", "4194304", "4194305", "0..=4194304"),
        ("--duration", "365d", "366d", "a year or less"),
        ("--delay", "365d", "366d", "a year or less"),
        ("--jitter", "365d", "366d", "a year or less"),
    ] {
        assert_says(refusal(flag, most), "nothing could ever commit");
        assert_says(refusal(flag, next), limit);
    }
}

#[test]
fn a_password_file_may_have_4096_bytes() {
    let dir = tempfile::tempdir().unwrap();
    // The password is read first, and then the missing policy ends the command.
    for (bytes, words) in [(4096, "needs a policy"), (4097, "over 4096 bytes")] {
        std::fs::write(dir.path().join("password"), "x".repeat(bytes)).unwrap();
        let mut primary = Command::new(env!("CARGO_BIN_EXE_commitwait"));
        let line = "primary --dir log --listen 127.0.0.1:0 --password-file password";
        let output = primary.args(line.split(' ')).current_dir(&dir).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_says(String::from_utf8(output.stderr).unwrap(), words);
    }
}
