//! Async mode: each push is applied on arrival, and no worker waits for another.

use super::Mode;

#[derive(Debug)]
pub(super) struct Async;

impl Mode for Async {
    fn is_stateless(&self) -> bool {
        true
    }
}
