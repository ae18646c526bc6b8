//! Each store on servers of its own.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use dlock_tests::{
    postgres::{Postgres, url_at},
    redis::{
        Cluster, Redis,
        deployment::{Deployment, Strategy},
    },
    zookeeper::ZooKeeper,
};
use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};

use crate::measure::counter;

pub const NAMES: [&str; 11] = [
    "memory",
    "Redis `queue`",
    "Redis `poll`",
    "Redis `timestamp`",
    "Redis Cluster",
    "Redlock",
    "Tair",
    "ZooKeeper `sequential`",
    "ZooKeeper `watch`",
    "ZooKeeper `poll`",
    "PostgreSQL",
];

/// The other Redis strategies and Tair keep records as `queue` does.
pub const WITH_OWN_RECORDS: [&str; 4] = ["memory", "Redis `queue`", "Redis Cluster", "PostgreSQL"];

pub struct Store {
    pub name: &'static str,
    pub url: String,
    redis: Vec<Redis>,
    /// For a server that does not count what it receives.
    relayed: Option<Arc<AtomicUsize>>,
    _servers: Box<dyn Any>,
}

impl Store {
    pub async fn start(name: &'static str) -> Self {
        let store = |url, servers: Box<dyn Any>| Self {
            name,
            url,
            redis: Vec::new(),
            relayed: None,
            _servers: servers,
        };
        let strategy = match name {
            "memory" => return store("memory://?record_bytes=2000000000".into(), Box::new(())),
            "Redis `queue`" => Strategy::Queue,
            "Redis `poll`" => Strategy::Poll,
            "Redis `timestamp`" => Strategy::Timestamp,
            "Redlock" => Strategy::Redlock,
            "Tair" => Strategy::Tair,
            "Redis Cluster" => {
                let cluster = Cluster::start().await;
                let url = cluster.url();
                return Self { redis: cluster.nodes, ..store(url, Box::new(())) };
            }
            "PostgreSQL" => {
                let (server, relayed) = (Postgres::on_disk("").await, Arc::default());
                let url = url_at(relay(server.port, Arc::clone(&relayed)).await);
                return Self { relayed: Some(relayed), ..store(url, Box::new(server)) };
            }
            zookeeper => {
                let server = ZooKeeper::with("forceSync=yes\npreAllocSize=65536").await;
                let url = format!("{}?strategy={}", server.url(), zookeeper.split('`').nth(1).unwrap());
                return store(url, Box::new(server));
            }
        };
        let mut deployment = Deployment::start(strategy).await;
        Self {
            redis: std::mem::take(&mut deployment.servers),
            ..store(deployment.direct_url(), Box::new(deployment))
        }
    }

    /// `None` for a store without a network.
    pub async fn bytes_received(&self) -> Option<f64> {
        let counts = join_all(self.redis.iter().map(|node| counter(node, "total_net_input_bytes"))).await;
        let relayed = self.relayed.iter().map(|bytes| bytes.load(Relaxed) as f64);
        counts.into_iter().chain(relayed).reduce(|sum, count| sum + count)
    }
}

/// Gives a port that leads to `target`, and counts the bytes that go there.
async fn relay(target: u16, bytes: Arc<AtomicUsize>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move |mut client: TcpStream, bytes: Arc<AtomicUsize>| async move {
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let requests = async {
            let mut buffer = vec![0; 256 << 10];
            while let length @ 1.. = from_client.read(&mut buffer).await? {
                bytes.fetch_add(length, Relaxed);
                to_server.write_all(&buffer[..length]).await?;
            }
            Ok(0)
        };
        tokio::select! {
            ended = requests => ended,
            ended = copy(&mut from_server, &mut to_client) => ended,
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, bytes.clone()));
        }
    });
    port
}
