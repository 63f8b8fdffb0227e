//! Making tokens, and passing them on.

use commitwait::Mode::{Apply, Flush};
use commitwait::postgres::{ErrorKind, Monitor, Origin, Token};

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
        let (three_parts, started) = text.rsplit_once(':').unwrap();
        for forged in [
            format!("1:00000001:{lsn}:{started}"),
            format!("{system}:00000000:{lsn}:{started}"),
            format!("{system}:FFFFFFFF:{lsn}:{started}"),
            format!("{system}:00000001:FFFFFFFF/FFFFFFFF:{started}"),
            format!("{three_parts}:1"),
        ] {
            let waiting = wait(&monitor, "a", forged.parse().unwrap(), Flush);
            assert_eq!(fails(waiting).await, ErrorKind::OtherHistory, "{forged}");
        }
        succeeds(wait(&monitor, "a", commit(&primary, 3).await, Flush)).await;

        assert_eq!(monitor.current_token().await.unwrap().merge(token).map(drop), Some(()));

        // Text of three parts is refused, with a query that gives a token.
        let error = three_parts.parse::<Token>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidToken);
        let advised = primary.sql(error.to_string().split_once("instead: ").unwrap().1);
        assert!(advised.parse::<Token>().unwrap().merge(token).is_some());
    });
}

#[test]
fn real_postgres_a_commit_that_does_not_flush_is_covered_unless_a_crash_intervenes() {
    each_version(async |programs| {
        let mut primary = primary(programs);
        primary.sql("CREATE ROLE plain LOGIN; GRANT ALL ON t TO plain");
        let a = primary.standby("a", primary.port());
        let monitor = Monitor::connect(&primary.url()).await.unwrap();
        prove(&monitor, "a").await;
        let requirement = monitor.require("a".parse().unwrap()).unwrap();
        let client = connect(&format!("{}?user=plain", primary.url())).await;
        let origin = Origin::direct(&client).await.unwrap();
        let commit_lazily = async |id: i32| {
            let insert = format!("INSERT INTO t VALUES ({id})");
            let sql = format!("BEGIN; SET LOCAL synchronous_commit = off; {insert}; COMMIT");
            client.batch_execute(&sql).await.unwrap();
        };

        primary.pause_process("walwriter");
        commit_lazily(1).await;
        requirement.wait_direct(origin, Apply).await.unwrap();
        assert!(has_row(&a, 1));
        commit_lazily(2).await;
        requirement.wait(Token::after_commit(&client).await.unwrap(), Apply).await.unwrap();
        assert!(has_row(&a, 2));

        // The server recovers without this commit, and keeps its start time.
        commit_lazily(3).await;
        primary.kill_paused();
        monitor.current_token().await.unwrap();
        let direct = tokio::spawn(async move { requirement.wait_direct(origin, Apply).await });
        assert_eq!(fails(direct).await, ErrorKind::OtherHistory);
        let origin = Origin::direct(&connect(&primary.url()).await).await.unwrap();
        monitor.require("a".parse().unwrap()).unwrap().wait_direct(origin, Apply).await.unwrap();
    });
}
