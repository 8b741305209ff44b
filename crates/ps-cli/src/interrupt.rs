//! Ends the process on Ctrl-C, after whatever the command has left to do for that case.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{process, thread};

use parking_lot::Mutex;

use crate::console::note;

const INTERRUPTED: i32 = 130;

/// Saves or tidies up, and says what it has done.
pub(crate) type Farewell = Box<dyn FnOnce() -> String + Send>;

/// Ctrl-C waits while this is locked.
pub(crate) static FAREWELL: Mutex<Option<Farewell>> = Mutex::new(None);

pub(crate) fn install() {
    static IS_LEAVING: AtomicBool = AtomicBool::new(false);
    let leave = || {
        let mut farewell = FAREWELL.lock();
        note!(
            "\ninterrupted{}",
            farewell.take().map(|farewell| format!("; {}", farewell())).unwrap_or_default()
        );
        process::exit(INTERRUPTED)
    };
    // If a program that embeds us has its own handler, that one stays.
    let _ = ctrlc::set_handler(move || {
        // A second Ctrl-C does not wait for the disk.
        if IS_LEAVING.swap(true, Relaxed) || thread::Builder::new().spawn(leave).is_err() {
            process::exit(INTERRUPTED);
        }
    });
}
