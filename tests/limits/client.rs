//! What our clients take from a server.

use commitwait::replication::{Client, Error, Primary};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::assert_says;
use crate::wire::{LENGTH_BYTES, header, message};

/// Connects to a server that says all of `script` at once, and then only listens.
async fn connect(script: Vec<u8>) -> Result<Client, Error> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://u:password@{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await?;
        socket.write_all(&script).await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    });
    Client::connect(&url.parse().unwrap()).await
}

/// Connects to a server that admits us, and then says each of `answers` and that it is ready.
async fn admitted(answers: &[&[u8]]) -> Result<Client, Error> {
    let ready = message("Z", b"I");
    let welcome = [message("R", &[0; 4]), message("S", b"commitwait.protocol\x003\0")].concat();
    connect([&welcome[..], &answers.join(&ready[..]), &ready].concat()).await
}

fn row(columns: &[&str]) -> Vec<u8> {
    let mut body = (columns.len() as u16).to_be_bytes().to_vec();
    for column in columns {
        body.extend([&(column.len() as u32).to_be_bytes(), column.as_bytes()].concat());
    }
    message("D", &body)
}

#[tokio::test]
async fn a_message_may_have_1_mib() {
    const LIMIT: usize = 1 << 20;
    admitted(&[&message("N", &vec![0; LIMIT - LENGTH_BYTES])]).await.unwrap();
    assert_says(admitted(&[&header("N", LIMIT + 1)]).await.unwrap_err(), "the limit is 1048576");
}

#[tokio::test]
async fn an_answer_may_have_4096_rows_and_16_mib() {
    let dir = tempfile::tempdir().unwrap();
    let status = Primary::builder(&dir).open().await.unwrap().status();
    let status = row(&[&serde_json::to_string(&status).unwrap()]);
    for (blanks, most) in [(1, 4096), (512 << 10, 32)] {
        // A client joins the rows, and JSON may begin with blanks.
        let padding = row(&[&" ".repeat(blanks)]);
        let ask = async |rows: usize| {
            admitted(&[&[], &[&padding.repeat(rows - 1)[..], &status].concat()])
                .await?
                .status()
                .await
        };
        ask(most).await.unwrap();
        assert_says(ask(most + 1).await.unwrap_err(), "over 4096 rows or 16777216 bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_has_ten_seconds() {
    assert_says(connect(Vec::new()).await.unwrap_err(), "took over 10s");
}
