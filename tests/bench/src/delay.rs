//! A proxy that adds a millisecond to each round trip. It uses threads, since async timers are coarser than that.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use dlock_tests::redis::Redis;

const EACH_WAY: Duration = Duration::from_micros(500);

/// The URL of this Redis, further away.
pub fn url(redis: &Redis) -> String {
    format!("redis://127.0.0.1:{}", start(redis.port))
}

/// Gives a port that leads to `port`.
pub fn start(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let front = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                carry(client.try_clone().unwrap(), server.try_clone().unwrap());
                carry(server, client);
            }
        }
    });
    front
}

fn carry(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = sender.send((Instant::now() + EACH_WAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&chunk);
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
