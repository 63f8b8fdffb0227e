//! Drives commonware-storage's journals, on their own runtime, which is tokio with two workers.
//!
//! A journal has one owner, so one task appends all that has queued. It calls `commit`, which syncs
//! only the records, and is the cheapest call that makes them durable.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use commonware_runtime::buffer::paged::{CacheRef, page_size};
use commonware_runtime::tokio::{Config, Context, Runner};
use commonware_runtime::{BLOB_PAGE_SIZE, Runner as _};
use commonware_storage::journal::contiguous::{Many, Mutable, fixed, variable};

use crate::harness::batching::{Queue, batched};
use crate::harness::clients::RECORD;
use crate::harness::logs::{Contender, Sampler};

type Record = [u8; 400];

/// This makes files of about the size of ours.
const RECORDS_IN_FILE: NonZero<u64> = NonZero::new(40_000).unwrap();
const BUFFER_BYTES: NonZero<usize> = NonZero::new(1 << 20).unwrap();

pub fn contender(dir: impl Fn() -> PathBuf) -> Contender<'static> {
    let cache = || CacheRef::new(page_size(BLOB_PAGE_SIZE), NonZero::new(1024).unwrap());
    let fixed = open(&dir(), async move |context| {
        let config = fixed::Config {
            partition: "log".into(),
            items_per_blob: RECORDS_IN_FILE,
            page_cache: cache(),
            write_buffer: BUFFER_BYTES,
            replay_buffer: BUFFER_BYTES,
        };
        fixed::Journal::init(context, config).await.unwrap()
    });
    let variable = open(&dir(), async move |context| {
        let config = variable::Config {
            partition: "log".into(),
            items_per_section: RECORDS_IN_FILE,
            compression: None,
            codec_config: (),
            page_cache: cache(),
            write_buffer: BUFFER_BYTES,
            replay_buffer: BUFFER_BYTES,
        };
        variable::Journal::init(context, config).await.unwrap()
    });
    Contender::best_of("commonware", [("fixed", fixed), ("variable", variable)])
}

/// The runtime lasts for one call, so each sample opens the journal, outside the measured time.
fn open<J: Mutable<Item = Record> + Send + 'static>(
    dir: &Path,
    init: impl AsyncFn(Context) -> J + 'static,
) -> Sampler<'static> {
    let config = Config::new().with_worker_threads(2).with_storage_directory(dir);
    Box::new(move |clients, time| {
        Runner::new(config.clone()).start(async |context| {
            let journal = init(context).await;
            batched([|queue| write(journal, queue)], clients, time).await
        })
    })
}

async fn write(mut journal: impl Mutable<Item = Record>, mut queue: Queue) {
    let (mut records, mut last) = (Vec::new(), 0);
    while let Some(batch) = queue.next().await {
        records.resize(batch.len(), Record::try_from(&RECORD[..]).unwrap());
        (journal, last) = journal.append_many(Many::Flat(&records)).await.unwrap();
        journal = journal.commit().await.unwrap();
        batch.wake_and_yield().await;
    }
    let (journal, _) = journal.prune(last).await.unwrap();
    journal.sync().await.unwrap();
}
