//! A proxy that speaks Redis and changes commands, so that a real Redis can play another server.

use std::sync::Arc;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::process::free_port;

/// A command and its arguments.
pub type Words = Vec<Vec<u8>>;

/// The proxy's port, and its task.
pub async fn rewriter(
    target: u16,
    rewrite: impl Fn(&mut Words) + Send + Sync + 'static,
) -> (u16, AbortOnDropHandle<()>) {
    let (port, rewrite) = (free_port(), Arc::new(rewrite));
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let task = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, target, rewrite.clone()));
        }
    });
    (port, AbortOnDropHandle::new(task))
}

async fn relay(client: TcpStream, target: u16, rewrite: Arc<impl Fn(&mut Words)>) -> Option<()> {
    let server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let mut from_client = BufReader::new(from_client);
    let requests = async {
        while let Some(mut words) = read_command(&mut from_client).await {
            rewrite(&mut words);
            to_server.write_all(&redis::pack_command(&words)).await.ok()?;
        }
        // The server hangs up once it has run them all.
        to_server.shutdown().await.ok()?;
        std::future::pending().await
    };
    tokio::select! {
        ended = requests => ended,
        _ = tokio::io::copy(&mut from_server, &mut to_client) => None,
    }
}

async fn read_command(from: &mut (impl AsyncBufReadExt + Unpin)) -> Option<Words> {
    let mut words = Vec::new();
    for _ in 0..read_length(from).await? {
        let mut word = vec![0; read_length(from).await? + 2];
        from.read_exact(&mut word).await.ok()?;
        word.truncate(word.len() - 2);
        words.push(word);
    }
    Some(words)
}

async fn read_length(from: &mut (impl AsyncBufReadExt + Unpin)) -> Option<usize> {
    let mut line = String::new();
    from.read_line(&mut line).await.ok()?;
    line.get(1..)?.trim().parse().ok()
}
