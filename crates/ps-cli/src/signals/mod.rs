//! Ends the process on Ctrl-C or SIGTERM, after running the current command's cleanup.

mod host;

use std::process;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

pub use self::host::Host;
use crate::output::note;

const INTERRUPTED: i32 = 130;

/// The host of a command that has this process to itself. A signal runs its cleanup.
pub(crate) static PROCESS: LazyLock<Arc<Host>> = LazyLock::new(Arc::default);

/// If set, receives the first signal's exit status, so that the command can shut down by itself.
static LISTENER: Mutex<Option<SyncSender<i32>>> = Mutex::new(None);

pub(crate) fn forward_to(listener: SyncSender<i32>) {
    *LISTENER.lock() = Some(listener);
}

/// Exits with status 130 after Ctrl-C. Returns after SIGTERM, which is the normal way to stop a server.
pub(crate) fn exit_unless_asked_to_stop(status: i32) {
    if status == INTERRUPTED {
        process::exit(status);
    }
}

pub(crate) fn install() {
    // This fails if an embedding program has already installed a handler, which is then kept.
    let _ = ctrlc::set_handler(|| handle_signal(INTERRUPTED));
    // The ctrlc crate can handle SIGTERM only together with SIGHUP, which would defeat `nohup`.
    #[cfg(unix)]
    if let Ok(mut signals) = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM]) {
        let _ = ps_thread::spawn("signals", move || {
            signals.forever().for_each(|signal| handle_signal(128 + signal))
        });
    }
}

fn handle_signal(status: i32) {
    static IS_EXITING: AtomicBool = AtomicBool::new(false);
    let clean_up_and_exit = move || {
        let mut interruption = PROCESS.interruption.lock();
        note!(
            "\ninterrupted{}",
            interruption
                .cleanup
                .take()
                .map(|cleanup| format!("; {}", cleanup()))
                .unwrap_or_default()
        );
        process::exit(status)
    };
    let is_forwarded =
        || LISTENER.lock().take().is_some_and(|listener| listener.send(status).is_ok());
    // A second signal exits immediately, without waiting for the cleanup.
    if IS_EXITING.swap(true, Relaxed)
        || !(is_forwarded() || ps_thread::spawn("farewell", clean_up_and_exit).is_ok())
    {
        process::exit(status);
    }
}
