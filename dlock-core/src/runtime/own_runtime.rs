//! The thread on which a `Locker` does what must not depend on any caller's runtime.

use std::{io, sync::OnceLock, time::Duration};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::LockError;

/// How long connections may take to say goodbye once the last handle is gone.
const FAREWELL: Duration = Duration::from_secs(1);

/// Starts at its first use, and ends when it is dropped.
#[derive(Default)]
pub(crate) struct OwnRuntime(OnceLock<Option<Thread>>);

struct Thread {
    handle: Handle,
    /// A message stops the runtime dead. Dropping the sender lets it wind down.
    #[cfg_attr(not(feature = "suite"), expect(dead_code))]
    halt: watch::Sender<()>,
}

impl OwnRuntime {
    /// Where work goes that must outlast its caller's runtime. That is the caller's own after all if its
    /// clock is paused, or if the system has no thread to give.
    pub(crate) fn background(&self) -> Handle {
        clock_is_real().then(|| self.thread()).flatten().cloned().unwrap_or_else(Handle::current)
    }

    /// `None` if the system has no thread to give.
    pub(crate) fn thread(&self) -> Option<&Handle> {
        self.0.get_or_init(Thread::start).as_ref().map(|thread| &thread.handle)
    }

    pub(super) fn is(&self, runtime: &Handle) -> bool {
        matches!(self.0.get(), Some(Some(thread)) if thread.handle.id() == runtime.id())
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.background().spawn(work)
    }

    /// Runs `work` there, and stops it if this future is dropped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, LockError>> + Send + 'static,
    ) -> Result<T, LockError> {
        AbortOnDropHandle::new(self.background().spawn(work)).await.map_err(LockError::task_failed)?
    }

    /// Stops every task and connection without a word to the store, as the end of the process would.
    #[cfg(feature = "suite")]
    pub(crate) async fn crash(&self) {
        if let Some(Some(thread)) = self.0.get() {
            thread.halt.send_replace(());
            thread.halt.closed().await;
        }
    }
}

impl Thread {
    fn start() -> Option<Self> {
        Self::try_start()
            .inspect_err(|error| tracing::error!(%error, "cannot start the Locker's thread"))
            .ok()
    }

    fn try_start() -> io::Result<Self> {
        let (halt, halted) = watch::channel(());
        let (started, handle) = std::sync::mpsc::channel();
        // Built on its own thread, since a runtime must not be dropped inside another.
        let serve = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = started.send(Ok(runtime.handle().clone()));
                serve(runtime, halted);
            }
            Err(error) => _ = started.send(Err(error)),
        };
        std::thread::Builder::new().name("dlock".into()).spawn(serve)?;
        Ok(Self { handle: handle.recv().map_err(io::Error::other)??, halt })
    }
}

fn serve(runtime: Runtime, mut halted: watch::Receiver<()>) {
    let wind_down = async {
        while runtime.metrics().num_alive_tasks() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    runtime.block_on(async {
        if halted.changed().await.is_err() {
            _ = timeout(FAREWELL, wind_down).await;
        }
    });
    runtime.shutdown_background();
}

/// False once a test has called `tokio::time::pause`. No other thread shares such a clock, so what is
/// timed by it stays on the caller's runtime.
pub(crate) fn clock_is_real() -> bool {
    let before = std::time::Instant::now();
    let now = Instant::now().into_std();
    (before..=std::time::Instant::now()).contains(&now)
}
