//! The `paramserve` binary.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    quiet_mesa();
    ps_cli::run(env::args_os()).into()
}

/// Disables Mesa's Vulkan device-selection layer when there is no desktop session, where the layer prints errors.
#[expect(unsafe_code, reason = "the layer has no other switch")]
fn quiet_mesa() {
    if cfg!(target_os = "linux") && env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has been started, so none reads the environment.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
}
