//! What this thread logs.
//!
//! The subscriber is global, since with one for each thread, tracing may cache that nobody wants an event.

use std::{cell::RefCell, io, sync::Once};

thread_local! {
    static TEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Log;

impl Log {
    pub(crate) fn capture() -> Self {
        static INSTALLED: Once = Once::new();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::WARN);
        INSTALLED.call_once(|| subscriber.with_writer(|| Self).init());
        TEXT.take();
        Self
    }

    pub(crate) fn text(&self) -> String {
        TEXT.with_borrow(|text| String::from_utf8_lossy(text).into())
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        _ = TEXT.try_with(|text| text.borrow_mut().extend(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
