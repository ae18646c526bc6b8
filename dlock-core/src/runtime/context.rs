//! The caller's context, such as a request id, which detached work takes along.

use futures_util::future::BoxFuture;

type Work = BoxFuture<'static, ()>;
type Restore = Box<dyn FnOnce(Work) -> Work + Send>;

/// What the application wants carried.
#[derive(Default)]
pub(crate) struct Carriers(Vec<Box<dyn Fn() -> Restore + Send + Sync>>);

/// One caller's context.
pub(crate) struct Captured(Vec<Restore>);

impl Carriers {
    pub(crate) fn add<R>(&mut self, capture: impl Fn() -> R + Send + Sync + 'static)
    where
        R: FnOnce(Work) -> Work + Send + 'static,
    {
        self.0.push(Box::new(move || Box::new(capture())));
    }

    pub(crate) fn capture(&self) -> Captured {
        Captured(self.0.iter().map(|capture| capture()).collect())
    }
}

impl Captured {
    pub(crate) fn restore_around(&mut self, work: Work) -> Work {
        self.0.drain(..).fold(work, |work, restore| restore(work))
    }
}
