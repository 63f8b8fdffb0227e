//! Load-tests an engine that is not ours: `cargo run --release --features load --example load_redb`.

use std::{sync::Arc, time::Duration};

use commitwait::load::Load;
use redb::{Database, TableDefinition};

fn insert(database: &Database, key: u64) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    transaction.open_table(TableDefinition::<u64, u64>::new("orders"))?.insert(key, 1)?;
    Ok(transaction.commit()?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let database = Arc::new(Database::create(dir.path().join("orders.redb"))?);
    let commit = move |client| {
        let database = Arc::clone(&database);
        // A commit of redb blocks its thread until the disk has it.
        let work = tokio::task::spawn_blocking(move || insert(&database, client as u64));
        async { work.await.expect("redb panicked") }
    };
    let load = Load::new().duration(Duration::from_secs(1)).show_progress();
    println!("{}", load.sweep([1, 4, 16], commit).await?);
    Ok(())
}
