//! `commitwait inspect`.

use std::fmt;
use std::path::PathBuf;

use commitwait::wal::{self, Report};
use serde_json::{Value, json};

use crate::failure::{Failure, print};
use crate::output::escape::escape;

#[derive(clap::Args)]
pub struct Args {
    /// The log's directory
    dir: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let report = wal::inspect(&args.dir)?;
    if args.json { print(to_json(&report)) } else { print(Summary(&report)) }?;
    match report.damage.into_iter().next().map(wal::Error::Damaged).or(report.shards_error) {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

/// Random 64-bit numbers, and the ids and indexes of shards, are strings, as not every JSON reader
/// keeps them exact.
fn to_json(report: &Report) -> Value {
    let epochs = report.epochs.iter().map(|epoch| {
        json!({
            "counter": epoch.counter,
            "id": format!("{:016x}", epoch.id),
            "start": epoch.start.to_string(),
            "kind": epoch.kind.to_string(),
            "term": epoch.term,
        })
    });
    let segments = report.segments.iter().map(|segment| {
        json!({
            "file": segment.path.to_string_lossy(),
            "start": segment.start.to_string(),
            "bytes": segment.bytes,
        })
    });
    let damage = report.damage.iter().map(|damage| {
        json!({
            "file": damage.path.to_string_lossy(),
            "offset": damage.offset,
            "lsn": damage.lsn.map(|lsn| lsn.to_string()),
            "reason": damage.reason,
        })
    });
    let shards = report.shards.iter().map(|shard| {
        json!({
            "id": shard.id.to_string(),
            "first_index": shard.first_index.to_string(),
            "last_index": shard.last_index.to_string(),
            "records": shard.records,
            "value_bytes": shard.value_bytes,
            "live_bytes": shard.live_bytes,
            "oldest": shard.oldest.to_string(),
            "held_bytes": shard.held_bytes,
        })
    });
    let torn_tail = report.torn_tail.as_ref();
    json!({
        "log_id": report.id.to_string(),
        "system_id": report.id.system_identifier().to_string(),
        "format_version": report.format_version,
        "role": report.role.to_string(),
        "closed": report.closed,
        "epoch": report.epoch().map(|epoch| epoch.counter),
        "epochs": Value::from_iter(epochs),
        "start": report.start.to_string(),
        "synced": report.synced.to_string(),
        "flushed": report.end.to_string(),
        "confirmed": report.confirmed.map(|lsn| lsn.to_string()),
        "records": report.records,
        "segment_bytes": report.segment_bytes,
        "max_unsynced_bytes": report.max_unsynced_bytes,
        "segments": Value::from_iter(segments),
        "torn_tail": torn_tail.map(|tail| json!({"start": tail.start.to_string(), "end": tail.end.to_string()})),
        "damage": Value::from_iter(damage),
        "complete": report.complete,
        "shards": Value::from_iter(shards),
    })
}

struct Summary<'a>(&'a Report);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { id, role, start, end, records, .. } = self.0;
        let state = if self.0.closed { "closed" } else { "in use, or left by a crash" };
        writeln!(f, "identity     {id} (system identifier {})", id.system_identifier())?;
        writeln!(f, "format       {}", self.0.format_version)?;
        writeln!(f, "role         {role}, {state}")?;
        match self.0.epoch() {
            Some(epoch) => {
                let wal::Epoch { counter, id, kind, start, term, .. } = epoch;
                writeln!(f, "epoch        {counter} (id {id:016x}), a {kind} at {start}")?;
                writeln!(f, "term         {term}")?;
            }
            None => writeln!(f, "epoch        none yet")?,
        }
        writeln!(f, "start        {start}")?;
        writeln!(f, "durable end  {end}")?;
        if let Some(confirmed) = self.0.confirmed {
            writeln!(f, "confirmed    {confirmed}; readers are shown nothing above it")?;
        }
        for segment in &self.0.segments {
            let name = segment.path.file_name().unwrap_or_default().display();
            writeln!(f, "segment      {name}, {} bytes from {}", segment.bytes, segment.start)?;
        }
        for shard in &self.0.shards {
            let wal::ShardReport { id, first_index, last_index, live_bytes, held_bytes, .. } =
                shard;
            match shard.records {
                0 => write!(f, "shard        {id}: no records, and the next is {first_index}")?,
                _ => write!(f, "shard        {id}: records {first_index} to {last_index}")?,
            }
            if let Some(bytes) = shard.value_bytes {
                write!(f, "; a value of {bytes} bytes")?;
            }
            writeln!(f, "; {live_bytes} live bytes hold back {held_bytes} from {}", shard.oldest)?;
        }
        if let Some(tail) = &self.0.torn_tail {
            writeln!(
                f,
                "torn tail    {} to {}: unfinished, and never acknowledged unless it has rotted",
                tail.start, tail.end
            )?;
        }
        for damage in &self.0.damage {
            writeln!(f, "damage       {}", escape(&damage.to_string()))?;
        }
        if !self.0.complete {
            let places = self.0.damage.len();
            writeln!(f, "stopped      after {places} damaged places; the rest is not checked")?;
        }
        let verdict = if self.0.damage.is_empty() { "no damage" } else { "DAMAGED" };
        write!(f, "checksums    {records} good records, {verdict}")
    }
}
