//! A loopback TCP proxy that breaks on command.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::process::free_port;

/// What the network does. Bytes that are held back arrive once it is healthy again, as with TCP.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Network {
    #[default]
    Healthy,
    /// Each direction is this much slower.
    Delayed(Duration),
    RepliesDelayed(Duration),
    /// Each direction of each connection carries no more than this.
    Throttled {
        bytes_per_second: u32,
    },
    RequestsHeld,
    /// A connection's requests are held from the first piece with more bytes than this.
    RequestsOverHeld(usize),
    RepliesHeld,
    Silent,
    /// New connections are closed at once.
    Refusing,
}

/// What happens, once, to a request that holds some text.
#[derive(Debug, Clone, Copy)]
pub enum Trap {
    /// The server gets it, and the connection closes in place of the reply.
    LoseReply,
    /// The connection closes in its place.
    LoseRequest,
    Delay(Duration),
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    _stop: DropGuard,
}

type Edit = Box<dyn Fn(&mut [u8]) + Send + Sync>;

struct Shared {
    target: Mutex<u16>,
    network: watch::Sender<Network>,
    trap: Mutex<Option<(Vec<u8>, Trap)>>,
    open: Mutex<Open>,
    edit: OnceLock<Edit>,
}

/// The connections that are open. Each token is cancelled to do that to them.
#[derive(Clone, Default)]
struct Open {
    close: CancellationToken,
    strand: CancellationToken,
    hold_back: CancellationToken,
    deliver: CancellationToken,
    relays: TaskTracker,
}

/// What clients have sent on the connections that [`Proxy::hold_back`] took out of service.
#[must_use = "nothing arrives until it is delivered"]
pub struct LateRequests(Open);

impl LateRequests {
    /// Resolves once the server has run them all, and has closed those connections.
    pub async fn deliver(self) {
        self.0.deliver.cancel();
        self.0.relays.close();
        self.0.relays.wait().await;
    }
}

impl Proxy {
    pub async fn start(target: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let network = watch::Sender::new(Network::Healthy);
        let shared = Arc::new(Shared {
            target: target.into(),
            network,
            trap: Mutex::default(),
            open: Mutex::default(),
            edit: OnceLock::new(),
        });
        let stop = CancellationToken::new();
        let (serving, stopped) = (shared.clone(), stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((client, _)) = listener.accept().await {
                if *serving.network.borrow() != Network::Refusing {
                    tokio::spawn(stopped.clone().run_until_cancelled_owned(serving.clone().relay(client)));
                }
            }
        }));
        Self { port, shared, _stop: stop.drop_guard() }
    }

    pub fn set(&self, network: Network) {
        self.shared.network.send_replace(network);
    }

    /// Closes the open connections.
    pub fn reset(&self) {
        std::mem::take(&mut self.shared.open.lock().close).cancel();
    }

    /// Closes the open connections and refuses new ones.
    pub fn cut(&self) {
        self.set(Network::Refusing);
        self.reset();
    }

    /// The open connections stay open, but never carry another byte. New ones work.
    pub fn strand(&self) {
        let mut open = self.shared.open.lock();
        // They can still be closed, but have nothing to deliver late.
        let later = Open { close: open.close.clone(), ..Open::default() };
        std::mem::replace(&mut *open, later).strand.cancel();
    }

    /// The open connections fall silent, but keep what their clients send, even if those then hang up,
    /// as TCP does through a cut. New connections work, unless the network is set otherwise.
    pub fn hold_back(&self) -> LateRequests {
        let open = std::mem::take(&mut *self.shared.open.lock());
        open.hold_back.cancel();
        LateRequests(open)
    }

    /// Where new connections go.
    pub fn retarget(&self, port: u16) {
        *self.shared.target.lock() = port;
    }

    /// Changes each piece of the server's replies on its way.
    pub fn edit_replies(&self, edit: impl Fn(&mut [u8]) + Send + Sync + 'static) {
        assert!(self.shared.edit.set(Box::new(edit)).is_ok(), "it has an edit already");
    }

    /// An empty `text` matches the next request.
    pub fn trap(&self, text: impl AsRef<[u8]>, trap: Trap) {
        *self.shared.trap.lock() = Some((text.as_ref().to_vec(), trap));
    }

    pub fn trap_has_sprung(&self) -> bool {
        self.shared.trap.lock().is_none()
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, client: TcpStream) -> Option<()> {
        let open = self.open.lock().clone();
        let _relaying = open.relays.token();
        let target = *self.target.lock();
        let server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
        let connection = Connection { shared: &self, open: &open, doomed: CancellationToken::new() };
        tokio::select! {
            _ = connection.pump(from_client, to_server, true) => None,
            _ = connection.pump(from_server, to_client, false) => None,
            () = open.close.cancelled() => None,
        }
    }

    fn spring(&self, request: &[u8]) -> Option<Trap> {
        let holds = |text: &[u8]| text.is_empty() || request.windows(text.len()).any(|window| window == text);
        self.trap.lock().take_if(|(text, _)| holds(text)).map(|(_, trap)| trap)
    }
}

struct Connection<'a> {
    shared: &'a Shared,
    open: &'a Open,
    doomed: CancellationToken,
}

impl Connection<'_> {
    async fn pump(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf, requests: bool) {
        let (sender, mut chunks) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let length = from.read(&mut buffer).await.unwrap_or(0);
                if let Some(edit) = self.shared.edit.get().filter(|_| !requests) {
                    edit(&mut buffer[..length]);
                }
                let chunk = &buffer[..length];
                let mut delay = match *self.shared.network.borrow() {
                    Network::Delayed(delay) => delay,
                    Network::RepliesDelayed(delay) if !requests => delay,
                    _ => Duration::ZERO,
                };
                let mut ends = length == 0 || (!requests && self.doomed.is_cancelled());
                match (requests && !ends).then(|| self.shared.spring(chunk)).flatten() {
                    Some(Trap::LoseReply) => self.doomed.cancel(),
                    Some(Trap::LoseRequest) => ends = true,
                    Some(Trap::Delay(extra)) => delay += extra,
                    None => {}
                }
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                _ = sender.send((due, (!ends).then(|| chunk.to_vec())));
                if ends {
                    return std::future::pending().await;
                }
            }
        };
        let write = async {
            let held = if requests { Network::RequestsHeld } else { Network::RepliesHeld };
            let mut network = self.shared.network.subscribe();
            let mut late = Vec::new();
            while let Some(next) = self.open.hold_back.run_until_cancelled(chunks.recv()).await {
                let (due, chunk) = next?;
                let passes = async {
                    if let Some(due) = due {
                        sleep_until(due).await;
                    }
                    let length = chunk.as_ref().map_or(0, Vec::len);
                    let is_open = |now: &Network| match *now {
                        Network::RequestsOverHeld(most) => !requests || length <= most,
                        now => now != held && now != Network::Silent,
                    };
                    let now = network.wait_for(is_open).await.map(|now| *now).ok();
                    if let Some(Network::Throttled { bytes_per_second }) = now {
                        sleep(Duration::from_secs(length as u64) / bytes_per_second).await;
                    }
                };
                self.open.hold_back.run_until_cancelled(passes).await;
                if self.open.hold_back.is_cancelled() {
                    late = chunk?;
                } else if !self.open.strand.is_cancelled() {
                    to.write_all(&chunk?).await.ok()?;
                }
            }
            self.open.deliver.cancelled().await;
            if requests {
                while let Ok((_, Some(chunk))) = chunks.try_recv() {
                    late.extend(chunk);
                }
                to.write_all(&late).await.and(to.shutdown().await).ok()?;
                return std::future::pending().await;
            }
            // The server hangs up once it has read all.
            loop {
                chunks.recv().await?.1?;
            }
        };
        let _: Option<()> = tokio::select! { ended = read => ended, ended = write => ended };
    }
}
