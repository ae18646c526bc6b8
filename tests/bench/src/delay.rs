//! A proxy that adds a millisecond to each round trip. It uses threads, since async timers are coarser than that.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

const EACH_WAY: Duration = Duration::from_micros(500);

/// The URL of the Redis on `port`, further away.
pub fn start(port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                carry(client.try_clone().unwrap(), server.try_clone().unwrap());
                carry(server, client);
            }
        }
    });
    url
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
