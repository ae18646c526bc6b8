//! Reading a line once for all who need it, since each reading is as long as the line.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{errors::found, line::Line, session::Session};
use crate::LockError;

type Reader = oneshot::Sender<Result<Arc<Line>, LockError>>;

/// For each lock that is being read, those who wait for the next reading.
#[derive(Default)]
pub(super) struct Listings(Mutex<HashMap<String, Vec<Reader>>>);

/// The line as it is at some time after this call.
pub(super) async fn read(session: &Arc<Session>, lock: &str) -> Result<Arc<Line>, LockError> {
    let (reader, line) = oneshot::channel();
    match session.listings.0.lock().entry(lock.into()) {
        Entry::Occupied(mut waiting) => waiting.get_mut().push(reader),
        Entry::Vacant(nobody) => {
            nobody.insert(vec![reader]);
            session.runtime.spawn(serve(session.clone(), lock.into()));
        }
    }
    line.await.unwrap_or_else(|_| Err(LockError::no_answer()))
}

async fn serve(session: Arc<Session>, lock: String) {
    loop {
        let readers = {
            let mut listings = session.listings.0.lock();
            let readers = listings.get_mut(&lock).map(std::mem::take).unwrap_or_default();
            if readers.is_empty() {
                listings.remove(&lock);
                return;
            }
            readers
        };
        let read = async {
            let children = found(session.client.list_children(&lock).await)?.unwrap_or_default();
            Line::of(&session.client, &lock, children).await.map(Arc::new)
        };
        let line = read.await;
        readers.into_iter().for_each(|reader| _ = reader.send(line.clone()));
    }
}
