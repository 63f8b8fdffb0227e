//! Runs the service on real servers, and talks to it over HTTP.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use support::{PATIENCE, Programs, Server};

fn request(address: SocketAddr, line: &str, tokens: &[&str], body: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let tokens: String = tokens.iter().map(|token| format!("commit-token: {token}\r\n")).collect();
    let length = body.len();
    write!(stream, "{line} HTTP/1.0\r\n{tokens}content-length: {length}\r\n\r\n{body}").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[track_caller]
fn header<'a>(response: &'a str, name: &str) -> &'a str {
    let value = response.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.unwrap_or_else(|| panic!("no {name} in {response}"))
}

#[test]
fn real_postgres_an_order_reaches_two_zones_and_is_read_from_a_replica() {
    for programs in Programs::all() {
        let mut primary = Server::primary(&programs, "fsync = off");
        let [east, mut west] = ["east1", "west1"].map(|name| primary.standby(name, primary.port()));
        let hosts = [&primary, &east, &west].map(|server| format!("127.0.0.1:{}", server.port()));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let service = runtime.block_on(super::service("postgres", &hosts)).unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, service).into_future());

        let first = request(address, "PUT /orders/1", &[], "tea");
        let first = header(&first, "commit-token");
        west.pause();
        let writing = thread::spawn(move || request(address, "PUT /orders/1", &[], "it's coffee"));
        east.wait_for("to_regclass('orders') IS NOT NULL");
        east.wait_for("bool_or(item <> 'tea') FROM orders");
        assert!(!writing.is_finished(), "one zone was enough");
        west.resume();
        let second = writing.join().unwrap();
        let tokens = [header(&second, "commit-token"), first];

        let read = || {
            let response = request(address, "GET /orders/1", &tokens, "");
            assert!(response.ends_with("it's coffee") && header(&response, "served-by") != "0");
        };
        read();
        assert_eq!(header(&request(address, "GET /orders/1", &[], ""), "served-by"), "0");
        assert!(request(address, "GET /orders/1", &["0/1"], "").starts_with("HTTP/1.0 400"));
        primary.crash();
        read();
    }
}
