//! Who gets in, and what a bad peer costs.

use std::time::Duration;

use bytes::BufMut;

use super::scripted::Scripted;
use super::*;
use crate::replication::Listen;
use crate::replication::proto::wire::backend::Message;
use crate::replication::proto::wire::frontend;

#[tokio::test(start_paused = true)]
async fn only_the_admin_password_changes_the_policy() {
    let (p, a) = (Host::new(1), Host::new(2));
    let listen = listen().password("for standbys").admin_password("für admins");
    let primary = p.lead(p.primary("a").listen(listen)).await;
    let policy = "\"it's\"".parse().unwrap();
    let as_user = async |user: &str, password: &str| {
        p.port.client(url().or_user(user).or_password(password)).await
    };
    for (user, password) in [("u", "wrong"), ("u", "für admins"), ("admin", "for standbys")] {
        assert_eq!(as_user(user, password).await.unwrap_err().kind(), ErrorKind::Denied);
    }
    refusal(&a.follow(a.standby(&p, "a")).await, ErrorKind::Denied).await;

    let mut client = as_user("u", "for standbys").await.unwrap();
    assert_eq!(client.set_policy(&policy).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(client.status().await.unwrap().policy.to_string(), "FIRST 1 (a)");
    as_user("admin", "für admins").await.unwrap().set_policy(&policy).await.unwrap();
    assert_eq!(primary.policy(), policy);
}

#[tokio::test(start_paused = true)]
async fn with_one_password_of_either_kind_nobody_else_is_an_admin() {
    let policy = crate::Policy::none();
    for (with_password, user) in
        [(Listen::password as fn(_, _) -> _, "admin"), (Listen::admin_password, "u")]
    {
        let p = Host::new(1);
        let _primary = p.lead(p.primary("a").listen(with_password(listen(), "secret"))).await;
        let mut client = p.port.client(url().or_user(user).or_password("secret")).await.unwrap();
        assert_eq!(client.set_policy(&policy).await.unwrap_err().kind(), ErrorKind::Denied);
    }
}

#[tokio::test(start_paused = true)]
async fn unsafe_listeners_are_refused_before_anything_is_bound_or_created() {
    let p = Host::new(1);
    for (listen, reason) in [
        (Listen::on("0.0.0.0:0"), "no password"),
        (Listen::on("[::]:0").admin_password("x"), "no password"),
        (Listen::on("127.0.0.1:0").password(""), "cannot be empty"),
        (Listen::on("127.0.0.1:0").password("x").admin_password("x"), "must differ"),
        (Listen::on("127.0.0.1:0").tls("/nowhere.crt", "/nowhere.key"), "nowhere.crt"),
        (Listen::on("127.0.0.1:0").max_connections(0), "from 1 to 1024"),
        (Listen::on("127.0.0.1"), "HOST:PORT"),
    ] {
        let error = p.primary("a").listen(listen).open().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(reason),
            "{error}"
        );
    }
    assert!(p.disk.files().is_empty());
}

#[tokio::test(start_paused = true)]
async fn connections_and_handshake_time_are_bounded() {
    let p = Host::new(1);
    let listen = listen().max_connections(2).handshake_timeout(Duration::from_secs(7));
    let _primary = p.lead(p.primary("a").listen(listen)).await;
    let start = tokio::time::Instant::now();
    let (idle, _in) = (Scripted::dial(&p), Scripted::connect(&p, "a").await);
    assert_eq!(p.client().await.unwrap_err().code(), "53300");
    assert!(idle.error().await.to_string().contains("the handshake took over 7s"));
    assert_eq!(start.elapsed().as_secs(), 7);
    settle().await;
    p.client().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_newer_client_is_told_which_protocol_to_speak() {
    let p = Host::new(1);
    let _primary = p.lead(p.primary("a")).await;
    let mut client = Scripted::dial(&p);
    frontend::put_startup(&mut client.0.output, &[("user", "u"), ("_pq_.novelty", "on")]);
    client.0.output[7] = 2;
    client.0.flush().await.unwrap();
    client.0.exchange().await.unwrap();
    assert!(client.0.input.starts_with(b"v\0\0\0\x19\0\x03\0\0\0\0\0\x01_pq_.novelty\0"));
    client.until_ready().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn noise_at_any_stage_costs_only_its_own_connection() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let mut peer = match round % 3 {
            0 => Scripted::dial(&p),
            1 => Scripted::connect(&p, "\n\x1b[2J").await,
            _ => Scripted::stream(&p, "noisy", primary.wal().flushed().get()).await,
        };
        let noise: Vec<u8> =
            (0..rng.usize(..60)).map(|_| rng.choice(*b"\0\0\x03\xffrhQ'\"(a").unwrap()).collect();
        peer.0.output.extend(rng.choice(*b"dQp\0").filter(|_| round % 3 > 0));
        peer.0.output.put_u32(4 + noise.len() as u32);
        peer.0.output.extend(noise);
        peer.0.close().await;
        assert!(commit(&primary, "x", Durability::On).await.is_replicated());
    }
    settle().await;
    assert_eq!(primary.status().streams.len(), 1);
}

#[test]
fn a_servers_error_cannot_forge_a_line_of_the_log() {
    let mut input = bytes::BytesMut::new();
    let error = ErrorKind::Denied.error("no\nERROR \x1b[31mforged\0C00000");
    crate::replication::proto::wire::backend::put_error(&mut input, &error, true);
    let error = Message::take(&mut input).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert!(!error.to_string().contains(char::is_control));
}
