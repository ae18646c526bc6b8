//! The layers that give a handler its transaction, and end it as the reply says.

mod keyed;
mod keyless;
mod reply;
mod service;

pub use keyed::ExactlyOnceLayer;
pub use keyless::TransactionLayer;
pub use reply::KeepReply;
pub use service::TransactionService;
