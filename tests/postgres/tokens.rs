//! Making tokens, and passing them on.

use commitwait::Mode::{Apply, Flush};
use commitwait::postgres::{ErrorKind, Monitor, Token};

use crate::harness::*;

#[test]
fn real_postgres_a_token_is_made_only_if_it_covers_the_commit() {
    each_version(async |programs| {
        let primary = primary(programs);
        primary.sql("CREATE ROLE plain LOGIN; GRANT ALL ON t TO plain");
        let a = primary.standby("a", primary.port());
        let client = connect(&format!("{}?user=plain", primary.url())).await;
        let refusal = async |client| Token::after_commit(client).await.unwrap_err().kind();

        client.batch_execute("BEGIN; INSERT INTO t VALUES (1)").await.unwrap();
        assert_eq!(refusal(&client).await, ErrorKind::NotFlushed);
        client.batch_execute("COMMIT; SET synchronous_commit = off").await.unwrap();
        assert_eq!(refusal(&client).await, ErrorKind::NotFlushed);
        let on_standby = connect(&a.url()).await;
        assert_eq!(refusal(&on_standby).await, ErrorKind::NotPrimary);

        client.batch_execute("RESET synchronous_commit").await.unwrap();
        let token = Token::after_commit(&client).await.unwrap();
        let system = primary.sql("SELECT system_identifier FROM pg_control_system()");
        assert_eq!((token.system_identifier().to_string(), token.timeline()), (system, 1));

        // Another program commits, and hands its token over as text.
        let text = primary.sql(&format!("BEGIN; INSERT INTO t VALUES (2); COMMIT; {}", Token::SQL));
        let token: Token = text.parse().unwrap();
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        succeeds(wait(&monitor, "a", token, Apply)).await;
        assert!(has_row(&a, 2));

        let (system, lsn) = (token.system_identifier(), token.lsn());
        for forged in [
            format!("1:00000001:{lsn}"),
            format!("{system}:00000000:{lsn}"),
            format!("{system}:FFFFFFFF:{lsn}"),
            format!("{system}:00000001:FFFFFFFF/FFFFFFFF"),
        ] {
            let waiting = wait(&monitor, "a", forged.parse().unwrap(), Flush);
            assert_eq!(fails(waiting).await, ErrorKind::OtherHistory, "{forged}");
        }
        succeeds(wait(&monitor, "a", commit(&primary, 3).await, Flush)).await;

        // A bare position becomes a token when the primary gets there.
        let (asker, ahead) = (monitor.clone(), lsn.checked_add(1 << 20).unwrap());
        let asking = tokio::spawn(async move { asker.token_at(ahead).await });
        stays_pending(&monitor, &asking).await;
        write_wal(&primary, 1100);
        assert_eq!(succeeds(asking).await.lsn(), ahead);
        assert!(monitor.current_token().await.unwrap().lsn() > ahead);
    });
}
