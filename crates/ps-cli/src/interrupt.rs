//! Ends the process promptly on Ctrl-C, leaving neither an empty run folder nor half a model.

use std::path::PathBuf;

use parking_lot::Mutex;

use crate::console::note;

const INTERRUPTED: i32 = 130;

/// A folder that this process made and has not filled yet. Ctrl-C waits while this is locked.
pub(crate) static UNFILLED_FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);

pub(crate) fn install() {
    // If a program that embeds us has its own handler, that one stays.
    let _ = ctrlc::set_handler(|| {
        let mut folder = UNFILLED_FOLDER.lock();
        let outcome = folder.take().map(std::fs::remove_dir).map_or("", |_| "; no model was saved");
        note!("\ninterrupted{outcome}");
        std::process::exit(INTERRUPTED);
    });
}
