//! Published files, in the cache or from the network.

mod cache;
#[cfg(feature = "downloads")]
mod retry;
pub mod sources;
#[cfg(all(test, feature = "downloads"))]
mod tests;
#[cfg(feature = "downloads")]
mod transfer;

pub use cache::{Cache, MAKE_ROOM};
