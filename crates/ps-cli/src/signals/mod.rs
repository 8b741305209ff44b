//! Ends the process on Ctrl-C or SIGTERM, after whatever the command has left to do for that case.

use std::process;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;

use parking_lot::Mutex;

use crate::output::note;

const INTERRUPTED: i32 = 130;

/// Saves or tidies up, and says what it has done.
pub(crate) type Farewell = Box<dyn FnOnce() -> String + Send>;

/// Ctrl-C waits while this is locked.
pub(crate) static FAREWELL: Mutex<Option<Farewell>> = Mutex::new(None);

/// Where the first signal's status goes, if the command ends by itself.
static LISTENER: Mutex<Option<SyncSender<i32>>> = Mutex::new(None);

pub(crate) fn forward_to(listener: SyncSender<i32>) {
    *LISTENER.lock() = Some(listener);
}

/// SIGTERM is how a server is meant to end, so only Ctrl-C shows in its status.
pub(crate) fn exit_unless_asked_to_stop(status: i32) {
    if status == INTERRUPTED {
        process::exit(status);
    }
}

pub(crate) fn install() {
    // If a program that embeds us has its own handler, that one stays.
    let _ = ctrlc::set_handler(|| leave(INTERRUPTED));
    // ctrlc could take SIGTERM too, but only with SIGHUP, which would undo `nohup`.
    #[cfg(unix)]
    if let Ok(mut signals) = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM]) {
        let _ = ps_thread::spawn("signals", move || {
            signals.forever().for_each(|signal| leave(128 + signal))
        });
    }
}

fn leave(status: i32) {
    static IS_LEAVING: AtomicBool = AtomicBool::new(false);
    let say_farewell = move || {
        let mut farewell = FAREWELL.lock();
        note!(
            "\ninterrupted{}",
            farewell.take().map(|farewell| format!("; {}", farewell())).unwrap_or_default()
        );
        process::exit(status)
    };
    let is_forwarded =
        || LISTENER.lock().take().is_some_and(|listener| listener.send(status).is_ok());
    // A second signal does not wait for the disk.
    if IS_LEAVING.swap(true, Relaxed)
        || !(is_forwarded() || ps_thread::spawn("farewell", say_farewell).is_ok())
    {
        process::exit(status);
    }
}
