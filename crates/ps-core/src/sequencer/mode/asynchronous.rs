//! Async mode: each push is applied on arrival, and nobody waits for anybody.

use super::Mode;

#[derive(Debug)]
pub(super) struct Async;

impl Mode for Async {
    fn is_stateless(&self) -> bool {
        true
    }
}
